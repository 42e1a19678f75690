"""Sweeps: a file becomes points, bound ranks run them, and a folder keeps the records."""
