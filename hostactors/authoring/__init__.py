"""Tools for writing plugins of both kinds: scaffolding, lint, packaging and fixture replay."""
