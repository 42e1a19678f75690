"""Defaults that a centre, a user or a project keeps in a file."""
