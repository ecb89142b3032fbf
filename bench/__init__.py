"""Benchmarks that use real Chromium and a site on loopback. Results are comparable only within one run."""
