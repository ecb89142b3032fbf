"""The bridge server: a loopback HTTP server for the extension and for proxied pages.

It shares no port or credential with the host's API. `listener` defines the Quart application, which `asgi`
runs on hypercorn. `pages` serves documents over a `websocket`, and `events` over SSE and POST. `client`
simulates a page.
"""
