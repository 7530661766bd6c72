"""Decoding files to working images, and reading named files from directories and archives."""
