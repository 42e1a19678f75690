"""Applying a plan to a process, and reading back what the kernel and the driver made of it.

`apply`, `local_rank`, `allocation`, `thread_flags` and what they import are on the warm path of
`rankpin exec`, so they import only what the interpreter has already loaded when it starts.
"""
