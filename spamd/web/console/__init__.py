"""The web console: pages that are rendered on the server, in a process of their own."""
