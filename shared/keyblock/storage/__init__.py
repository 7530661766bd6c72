"""Durable objects in a local directory or an S3 bucket, and atomic writes of local files."""
