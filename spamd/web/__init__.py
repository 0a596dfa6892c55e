"""The HTTP API, the metrics endpoint and the console."""
