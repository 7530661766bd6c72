"""Forecasts of the quality of a ranking, and advice on weak queries."""
