"""The registry and files of installed plugins, and the installer's interface to each kind of plugin."""
