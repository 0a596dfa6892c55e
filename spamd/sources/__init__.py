"""Read labelled messages from directories, mail stores, IMAP accounts and tables."""
