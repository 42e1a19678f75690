"""Example sweep files, which `rankpin examples` writes out."""
