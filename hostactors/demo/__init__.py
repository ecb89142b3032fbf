"""The demo: a small `site` with a login, its `plugin`, and the `tour` that demonstrates both."""
