"""A test site on loopback, over HTTPS and HTTP. Query parameters define each response."""

import datetime
import gzip
import ssl
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST_NAMES = ("site.test", "www.site.test", "other.test", "big.test", "plain.test", "console.test")
#: The site's first script records which plugins ran before it.
PAGE_TEMPLATE = """<!doctype html><html><head>{head}
<script nonce="n0nce">window.before = [...window.ran ?? []]</script>
<title>Fixture</title></head><body>{body}</body></html>"""
WORKER_TEMPLATE = """self.onactivate = (event) => event.waitUntil(clients.claim());
self.onfetch = (event) => event.request.mode === "navigate" && event.respondWith(
  new Response(`{page}`, {{headers: {{"content-type": "text/html"}}}}));"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts = urlsplit(self.path)
        query = dict(parse_qsl(parts.query))
        self.server.request_counts[parts.path] += 1
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name[2:]: value for name, value in query.items() if name.startswith("h-")}
        if parts.path == "/worker.js":
            content_type, body = (
                "text/javascript",
                WORKER_TEMPLATE.format(page=PAGE_TEMPLATE.format(head="", body="from the worker")),
            )
        elif parts.path == "/cookies":
            content_type, body = "text/plain", self.headers.get("Cookie", "")
        elif "text" in query:
            content_type, body = "application/json", query["text"] + request_body.decode()
        else:
            content_type, body = (
                "text/html",
                PAGE_TEMPLATE.format(head=query.get("head", ""), body=query.get("body", "")),
            )
        content = body.encode()
        if "gzip" in query:
            content, headers["Content-Encoding"] = gzip.compress(content), "gzip"
        self.send_response(int(query.get("status", 200)))
        for name, value in ({"Content-Type": content_type, "Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


class Site:
    def __init__(self, ports, request_counts, certificate):
        self.ports = ports
        self.request_counts = request_counts
        self.certificate = certificate

    def url(self, path="/", *, host="site.test", scheme="https", headers=None, **query):
        query |= {f"h-{name}": value for name, value in (headers or {}).items()}
        return f"{scheme}://{host}:{self.ports[scheme]}{path}" + (f"?{urlencode(query)}" if query else "")


def write_certificate(path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "fixture")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(
        x509.SubjectAlternativeName(map(x509.DNSName, HOST_NAMES)), critical=False
    )
    pem = serialization.Encoding.PEM
    private_key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private_key_pem)


@contextmanager
def serve_site(directory):
    certificate, request_counts = directory / "site.pem", Counter()
    write_certificate(certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with Server(("127.0.0.1", 0), Handler) as http_server, Server(("127.0.0.1", 0), Handler) as https_server:
        https_server.socket = context.wrap_socket(
            https_server.socket, server_side=True, do_handshake_on_connect=False
        )
        for server in (http_server, https_server):
            server.request_counts = request_counts
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield Site(
            {"http": http_server.server_port, "https": https_server.server_port}, request_counts, certificate
        )
        http_server.shutdown()
        https_server.shutdown()
