"""How often a search finds the best candidate, and how often it claims a gain that is not there.

python -m benchmarks.search_rates
"""

from tests.jobs.search.simulation import accuracy, false_gain_rate

TRIALS = {20: 1000, 50: 400, 200: 200}  # by the number of candidates

if __name__ == "__main__":
    print("| Candidates | Trials | Winner within 2% | Most runs each | Gain among equals |")
    for candidates, trials in TRIALS.items():
        good, runs = accuracy(trials, candidates)
        claimed = false_gain_rate(trials, candidates)
        print(f"| {candidates} | {trials} | {good:.1%} | {runs:.2f} | {claimed:.1%} |", flush=True)
