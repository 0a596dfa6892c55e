"""Exceptions raised when a model is read, fitted or updated."""


class ModelError(Exception):
    """A model cannot be read, fitted or updated. The message gives the cause and a hint."""


class NewerFormatError(ModelError):
    """The model's format or tokenizer version is newer, so it must not be overwritten."""
