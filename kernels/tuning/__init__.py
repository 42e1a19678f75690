"""Searching a kernel's configurations, and remembering the winners."""
