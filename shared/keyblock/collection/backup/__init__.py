"""Exporting a collection as an archive, and restoring it."""
