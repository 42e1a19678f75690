"""Starting bound ranks, checking them, and examining the site that they run on."""
