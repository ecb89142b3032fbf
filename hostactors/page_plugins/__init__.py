"""Reads, configures and runs page plugins.

A *package* is a validated manifest with its files, which the installer stores as an immutable *version*.
`PagePluginManager` combines those versions with the user's preferences into the *catalogue*, an immutable
snapshot that the rest of the host reads. `hooks` runs the plugins' JavaScript in worker processes, and
`traffic` passes the browser's requests and responses to those hooks.
"""
