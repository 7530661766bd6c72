"""A collection as it is searched: its model, its images and their descriptors."""
