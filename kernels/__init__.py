"""GPU kernels, with their compiler, tuner and timing."""
