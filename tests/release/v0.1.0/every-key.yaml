# Every key and workload of a sweep file. It is only rehearsed.
name: every key
nodes: [1, 2]
ranks_per_node: 2
threads: auto
env: {UCX_RNDV_THRESH: [8192]}
placement: auto
repeats: 2
samples: 4
sample_time: 20ms
timeout: 2m
slurm:
  account: climate
  partition: gpu
  time: 1:30:00
  exclusive: yes
  modules: [gcc/13]
  directives: [--qos=debug]
  points_per_job: 5
  jobs_at_once: 2
workloads:
  - kind: bandwidth
    size: 64MiB
    nodes: 1
    threads: 2
    placement: [none, mpibind, remote, packed: {cores_per_rank: 2, memory: bind}]
  - {kind: gemm, device: cpu, dtype: fp64, shape: 64x128x256}
  - {kind: gemm, device: gpu, nodes: 1}
  - {kind: attention, device: cpu, nodes: 1}
  - kind: attention
    device: gpu
    dtype: fp16
    batch: 2
    heads: 8
    kv_heads: 2
    length: 512
    dim: 64
    causal: yes
    nodes: 1
  - {kind: copy, direction: [to-gpu, from-gpu], size: 1MiB, nodes: 1}
  - {kind: fed-gemm, shape: 512, nodes: 1}
  - {kind: launch, mode: [plain, graph], nodes: 1}
  - {kind: pingpong, size: 1K}
  - {kind: allreduce}
  - kind: command
    command: ./solver {size} --procs {ranks}
    parameters: {size: [128]}
    pattern: 'FOM: (\S+)'
    unit: zones/s
    better: higher
