"""What runs inside a sweep's ranks, and the files through which they answer."""
