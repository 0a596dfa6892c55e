"""The exception that is reported to the user without a traceback."""


class UserError(Exception):
    """An error that the user can fix. Its message names the cause and gives a hint."""
