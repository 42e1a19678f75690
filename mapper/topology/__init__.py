"""Readers that turn an hwloc export, a description or this machine into a Node."""
