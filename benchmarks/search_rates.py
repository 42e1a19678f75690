"""How often a search finds the best candidate, and how often it claims a gain that is not there.

python -m benchmarks.search_rates
"""

from tests.jobs.search.simulation import accuracy, false_gain_rate

TRIALS = 1000

if __name__ == "__main__":
    print("| Candidates | Winner within 2% | Most runs for each | Gain claimed among equals |")
    for candidates in (20, 30, 50, 100, 200):
        good, runs = accuracy(TRIALS, candidates)
        claimed = false_gain_rate(TRIALS, candidates)
        print(f"| {candidates} | {good:.1%} | {runs:.2f} | {claimed:.1%} |", flush=True)
