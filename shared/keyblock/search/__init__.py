"""Ranking over arrays: the first stage, re-ranking, confidence and verification."""
