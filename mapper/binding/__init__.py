"""Applying a plan to a process, and reading back what the kernel and the driver made of it.

`procfs`, `local_rank`, `allocation`, `mempolicy` and `apply` are on the warm path of
`rankpin exec`, so they import only what the interpreter has already loaded when it starts.
"""
