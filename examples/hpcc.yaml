# HPC Challenge, with no wrapper: it reads hpccinf.txt and writes hpccoutf.txt where it starts.
#
#   rankpin sweep examples/hpcc.yaml --out results/hpcc
#   rankpin report results/hpcc --figure stream

name: hpcc
ranks_per_node: [1, 2]
threads: 1
workloads:
  - kind: command
    command: hpcc
    inputs: {template.txt: /usr/share/doc/hpcc/examples/_hpccinf.txt}   # Debian's sample
    # A grid of 1 x ranks processes.
    setup: sed -n -e 's/^[0-9]* *Ps/1 Ps/' -e 's/^[0-9]* *Qs/{ranks} Qs/' -e 'w hpccinf.txt' template.txt
    file: hpccoutf.txt
    require: ^Success=1
    figures:
      hpl: {pattern: 'HPL_Tflops=(\S+)', unit: Tflop/s, better: higher}
      stream: {pattern: 'StarSTREAM_Triad=(\S+)', unit: GB/s a rank, better: higher}
      fft: {pattern: 'MPIFFT_Gflops=(\S+)', unit: Gflop/s, better: higher}
