"""The Flask API and dashboard."""
