"""Between Python and the GPU: compiling, loading and launching kernels on borrowed arrays."""
