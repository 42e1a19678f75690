"""Proof of a binding: gathering what each rank really has, wherever it runs."""
