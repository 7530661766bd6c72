"""The first stage of ranking: scans over every allowed image."""
