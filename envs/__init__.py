"""Spack environments: writing them and checking their lock files."""
