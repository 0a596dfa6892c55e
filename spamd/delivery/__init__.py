"""Next hops: the SMTP and LMTP client, and Maildir delivery."""
