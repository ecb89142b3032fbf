"""Self-signed TLS certificates for test servers."""

import ssl
import subprocess

_OPENSSL_ARGUMENTS = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"


def create_server_context(directory, *alt_names):
    """Return an SSLContext for `alt_names` such as `DNS:localhost`. Its certificate is `directory/cert`."""
    identity = ["-subj", "/CN=test", "-addext", f"subjectAltName={','.join(alt_names)}"]
    command = ["openssl", *_OPENSSL_ARGUMENTS.split(), *identity]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "cert", directory / "key")
    return context
