"""Measure accuracy on held-out messages."""
