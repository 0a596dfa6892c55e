"""SpamAssassin's protocol, for spamc and Exim."""
