"""The functions that run the steps of jobs."""
