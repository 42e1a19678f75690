"""Enough of bash to tell what a job script would run, without running any of it."""
