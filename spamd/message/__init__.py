"""Parses raw messages into documents, and edits their headers."""
