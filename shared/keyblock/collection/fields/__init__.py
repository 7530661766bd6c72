"""Users' fields, and the filters that select images."""
