"""Finding the launcher at hand, and starting ranks with it."""
