"""The DevTools route.

`route` maintains a `Connection` to a browser that it started (`launch`) or connected to (`attach`). A `Tab`
has one `Target` for each of its renderer processes. A target registers `scripts`, unless they are large
enough to become `content_scripts`. It pauses traffic for `interception`, and creates a `transport` for each
document that may run a plugin.
"""
