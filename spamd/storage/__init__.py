"""Samples, models, sender lists, console accounts and the history, on SQLite or PostgreSQL."""
