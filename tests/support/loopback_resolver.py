"""A mitmproxy addon for tests: it resolves `*.test` to loopback and rejects all other names."""

import socket

system_getaddrinfo = socket.getaddrinfo


def resolve_test_names(host, *arguments, **options):
    if host != "127.0.0.1" and not host.endswith(".test"):
        raise socket.gaierror(socket.EAI_NONAME, f"{host} is not a .test name")
    return system_getaddrinfo("127.0.0.1", *arguments, **options)


socket.getaddrinfo = resolve_test_names
