"""The Python API. It works the same on a local data folder and against a gateway."""
