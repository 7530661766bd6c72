"""Judgments, metrics, the papers' experiments and their reports."""
