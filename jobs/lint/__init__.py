"""Finds binding mistakes in a job script: what it would launch, where, and what is wrong there."""
