"""The routes into a browser page (DevTools, extension and proxy), and the host's own browser profile."""

from hostactors.browsers.routes import PairingOffer, RouteOptions, Routes, RoutesStatus

__all__ = ["PairingOffer", "RouteOptions", "Routes", "RoutesStatus"]
