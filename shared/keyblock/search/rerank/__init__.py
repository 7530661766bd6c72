"""Re-ranking a ranking's shortlist."""
