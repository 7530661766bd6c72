"""Searches and complexity measurements on a snapshot."""
