"""Text that is safe to print on a terminal."""


def sanitize_text(text: str) -> str:
    """Replace the control characters in text from mail or file names."""
    return "".join(char if char.isprintable() else "\N{REPLACEMENT CHARACTER}" for char in text)
