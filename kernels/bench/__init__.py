"""Checking and timing a kernel beside its peer."""
