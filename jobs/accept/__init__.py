"""Acceptance tests: a verdict on every node and GPU."""
