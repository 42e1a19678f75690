"""Nodes and plans as SVG pictures."""
