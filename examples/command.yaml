# Your own program, with its figure of merit taken from its output by a pattern.
#
#   rankpin sweep examples/command.yaml --out results/command

name: command
ranks_per_node: 2
placement: [auto, none]
env:
  PYTHONMALLOC: [pymalloc, malloc]
workloads:
  - kind: command
    command: python3 -m timeit -n 20 -u usec "sorted(map(str, range({length})))"
    parameters: {length: [10000]}
    pattern: 'best of \d+: (\S+) usec'
    unit: µs
    better: lower
