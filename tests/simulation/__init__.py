"""A seeded simulation of the production actors and SQLite on a mock clock.

A *scenario* is one seed: up to 20 random actions of callers, users, tabs, the disk and the clock, then an
idle period in which every execution must settle. *Tabs* follow the page protocol as the SDK does, with random
latency. The *oracle* records what really ran, and checks the host's responses against that.
"""
