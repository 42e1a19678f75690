name: solver
repeats: 2
placement: [auto, none]
workloads:
  - {kind: bandwidth, size: 1MiB, placement: auto}
  - kind: command
    command: ./solver {size}
    parameters: {size: 128}
    pattern: 'FOM: (\S+)'
    unit: zones/s
    better: higher
