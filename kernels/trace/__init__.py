"""A view inside a kernel: what each SM did, or on a CPU, what it would be given to do."""
