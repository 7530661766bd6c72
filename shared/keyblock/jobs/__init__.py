"""Durable jobs: their steps, and the runners that carry them out."""
