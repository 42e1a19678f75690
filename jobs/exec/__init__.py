"""The path that every rank takes: find its binding, cached if possible, and become its program."""
