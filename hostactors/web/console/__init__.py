"""The web console: a single-page application in `static/`, and the HTTP `routes` that serve it.

`static/core` has the renderer and the API client, `static/ui` the generic controls, `static/components` the
shared components, and `static/views` one module for each view. There is no build step.
"""
