"""Recording the traffic between the ranks of an unchanged MPI program."""
