"""The milter protocol, for Postfix and Sendmail."""
