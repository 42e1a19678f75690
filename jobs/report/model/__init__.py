"""Scaling laws by Extra-P, and the differential model of offloading."""
