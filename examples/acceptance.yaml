# The same work on every rank, to compare a cluster before and after a change. For a verdict on each
# node, use `rankpin accept`.
#
#   rankpin sweep examples/acceptance.yaml --out results/before --submit
#   rankpin report results/before --html acceptance.html
#   rankpin compare results/before results/after

name: acceptance
nodes: 2                       # all the nodes to accept
ranks_per_node: 2              # one for each GPU
placement: auto
repeats: 10                    # enough to catch one point 5% slower, at 2% noise
sample_time: 0.2s              # raise it to seconds to find GPUs that throttle
timeout: 5m
workloads:
  - {kind: gemm}
  - {kind: attention, causal: true}
  - {kind: bandwidth}
  - {kind: copy, device: auto, direction: [to-gpu, from-gpu]}
  - {kind: pingpong, size: [8, 4MiB]}

slurm:
  time: 30:00
  # gpus_per_node: 4
  # directives: ["--reservation=acceptance", "--nodelist=gpu[001-064]"]
