"""Finding and verifying copies of an image."""
