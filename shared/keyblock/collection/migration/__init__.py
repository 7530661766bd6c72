"""The migration of collections from format 1 to the current format."""
