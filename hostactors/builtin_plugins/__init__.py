"""The plugins that ship with the host, and the page-side modules that they share."""
