"""`rankpin search`: a sweep whose points come from the node, and whose losers stop early."""
