"""Measurements against the project's targets. Every provider here is simulated."""
