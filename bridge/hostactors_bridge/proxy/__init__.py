"""The proxy route.

`route` runs mitmdump with `addon`, which forwards every decision to `flows` in the host. `pages` injects
script tags into HTML, in a form that the page's Content Security Policy allows (`policy`).
"""
