"""The table of operations, with their schemas and handlers."""
