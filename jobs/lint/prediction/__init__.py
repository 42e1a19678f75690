"""What a job script would step, and the CPUs, memory, GPUs and threads of each rank."""
