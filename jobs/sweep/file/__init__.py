"""The sweep file: reading it as people type it, and expanding its axes into points."""
