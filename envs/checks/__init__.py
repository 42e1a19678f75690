"""What in a lock file would fail on a node. Each check yields problems, and notes as plain text."""
