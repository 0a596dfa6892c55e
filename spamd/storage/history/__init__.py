"""The message history: a row for each message and recipient, and the text of recent mail."""
