class RouteError(Exception):
    """A route operation failed. The message states the cause and the corrective action."""
