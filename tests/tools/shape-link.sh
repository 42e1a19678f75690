#!/bin/bash
# Usage, inside `NETWORK=1 with-slurm.sh`: shape-link.sh RATE NODE...
# Limits each node's link to RATE in each direction, as tc spells it: 200mbit, 1gbit.
set -euo pipefail
limit=(root tbf rate "$1" burst 256kb latency 100ms)
for node in "${@:2}"; do
    tc qdisc replace dev "$node" "${limit[@]}"
    tc -netns "$node" qdisc replace dev eth0 "${limit[@]}"
done
