"""Which ranks share a node, a package and a GPU, chosen from the traffic between them."""
