"""The wire protocol, the page SDK, and the three routes that connect a browser's pages to the host."""
