"""Disables DNS in every Python process that has this directory on PYTHONPATH."""

import socket

_getaddrinfo = socket.getaddrinfo


def resolve_loopback(host, *arguments, **options):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise socket.gaierror(socket.EAI_NONAME, "only 127.0.0.1 resolves in tests")
    return _getaddrinfo(host, *arguments, **options)


if __name__ == "sitecustomize":
    socket.getaddrinfo = resolve_loopback
