"""The extension route.

`files/` is the extension, which contains no plugin code and no secret. Its service worker opens one WebSocket
to the bridge server and authenticates as described in `pairing`. A `profile` then synchronizes its
`user_scripts` and multiplexes its documents. `route` tracks the connected profiles.
"""
