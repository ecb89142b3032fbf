"""End-to-end tests of the execution contract: a real host, Chromium, and a site that counts writes."""
