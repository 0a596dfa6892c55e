"""One module for each page. Each has `routes`, whose handlers block and take a `Page`."""
