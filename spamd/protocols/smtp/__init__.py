"""SMTP and LMTP: a transparent proxy that adds the verdict headers to each message."""
