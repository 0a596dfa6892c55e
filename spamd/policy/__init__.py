"""Whose mail it is, and who sent it: users, sender lists, DKIM and correspondents."""
