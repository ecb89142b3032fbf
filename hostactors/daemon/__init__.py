"""The host process: it constructs the services, runs them, and listens for clients."""
