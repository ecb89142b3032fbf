"""Addresses, redirects, cookies, TLS and proxies. Only loopback is contacted: 127.0.0.2 counts as public."""

import ipaddress
import select
import socket
import ssl
import subprocess
from contextlib import ExitStack

import pytest

from hostactors.downloads.engine import http_client
from hostactors.downloads.engine.spec import Hls, HttpFile, Recording
from hostactors.downloads.engine.targets import Target, is_local_address
from tests.downloads.engine.helpers import (
    download_file,
    expect_failure,
    list_segments,
    make_playlist,
    make_spec,
)
from tests.support.certificates import create_server_context
from tests.support.file_server import File, Request, respond_with_redirect, respond_with_status, serve_files

CLASSIFIER = {"is_local": lambda address: address != "127.0.0.2"}


@pytest.fixture(autouse=True)
def dns_records(monkeypatch):
    """Maps a name to its loopback addresses. No name server is queried, and no proxy is configured."""
    records, getaddrinfo = {"localhost": ["127.0.0.1"]}, socket.getaddrinfo

    def resolve_host(host, port, *arguments, flags=0, **options):
        addresses = [host] if flags & socket.AI_NUMERICHOST else records.get(host, [host])
        options["flags"] = socket.AI_NUMERICHOST
        return [
            record for address in addresses for record in getaddrinfo(address, port, *arguments, **options)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    monkeypatch.setattr(http_client, "get_ssl_context", http_client.get_ssl_context.__wrapped__)
    for scheme in ("http", "https", "all", "no"):
        monkeypatch.setenv(f"{scheme}_proxy", "")
    return records


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1"),
        *("198.18.0.1", "224.0.0.1", "::", "::1", "fe80::1%lo", "fd00::1", "::ffff:127.0.0.1"),
        *("64:ff9b::a00:1", "2002:7f00:1::"),
    ],
)
def test_address_is_classified_as_local(address):
    assert is_local_address(address)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"])
def test_address_is_classified_as_public(address):
    assert not is_local_address(address)


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("0.ts", "https://site.test/a//b/0.ts"),
        ("c//0.ts?x=//", "https://site.test/a//b/c//0.ts?x=//"),
        ("../0.ts", "https://site.test/a//0.ts"),
        ("../../../../../0.ts", "https://site.test/0.ts"),
        ("?page=2", "https://site.test/a//b/index.m3u8?page=2"),
        ("//cdn.test//0.ts", "https://cdn.test//0.ts"),
        ("https://Faß.test/", "https://xn--fa-hia.test/"),
        ("http://site.test\\@other.test/file", "http://other.test/file"),
    ],
)
def test_reference_is_resolved_to_an_unambiguous_url(reference, expected):
    base = Target.parse("https://site.test/a//b/index.m3u8?token=a/b", public_only=False)
    assert base.resolve_reference(reference).url == expected


def test_url_is_percent_encoded_once(server, tmp_path):
    server.add("/a//%E6%96%87%20a%2Fb", b"x")
    download_file(f"{server.url}/a//文 a%2Fb?q=é#part", tmp_path)
    assert server.seen[0].path == "/a//%E6%96%87%20a%2Fb?q=%C3%A9"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1"])
def test_public_host_cannot_redirect_to_a_local_address(server, other_server, tmp_path, host):
    url = other_server.add(
        "/file", respond_with_redirect(server.add("/private", b"x").replace("127.0.0.1", host))
    )
    assert expect_failure(url, tmp_path, **CLASSIFIER).code == "local_address"
    assert not server.seen


def test_redirect_cannot_return_to_a_local_host_through_a_public_one(server, other_server, tmp_path):
    url = server.add("/start", respond_with_redirect(other_server.add("/file", b"public")))
    assert download_file(url, tmp_path, **CLASSIFIER).read_bytes() == b"public"
    other_server.add("/file", respond_with_redirect(server.add("/private", b"x")))
    assert expect_failure(url, tmp_path, **CLASSIFIER).code == "local_address"
    assert not server.requests("/private")


@pytest.mark.parametrize("source_type", [Hls, Recording])
@pytest.mark.parametrize(
    "lines",
    [
        ("#EXTINF:1,", "{}"),
        ('#EXT-X-KEY:METHOD=AES-128,URI="{}"', "#EXTINF:1,", "0.ts"),
        ('#EXT-X-MAP:URI="{}"', "#EXTINF:1,", "0.ts"),
        ("#EXT-X-STREAM-INF:BANDWIDTH=1", "{}"),
    ],
)
def test_public_playlist_cannot_refer_to_a_local_address(server, other_server, tmp_path, source_type, lines):
    private_url = server.add("/private", bytes(16))
    other_server.add("/0.ts", bytes(16))
    url = other_server.add("/index.m3u8", make_playlist(*(line.format(private_url) for line in lines)))
    assert expect_failure(source_type(id="stream", url=url), tmp_path, **CLASSIFIER).code == "local_address"
    assert not server.seen


def test_name_that_is_rebound_to_a_local_address_is_rejected(server, other_server, tmp_path, dns_records):
    def rebind_and_redirect(request):
        dns_records["rebound.test"] = ["127.0.0.1"]
        respond_with_redirect(f"http://rebound.test:{server.server_port}/private")(request)

    dns_records["rebound.test"] = ["127.0.0.2"]
    url = other_server.add("/file", rebind_and_redirect).replace("127.0.0.2", "rebound.test")
    assert expect_failure(url, tmp_path, **CLASSIFIER).code == "local_address"
    assert not server.seen


def test_public_only_source_is_rejected_before_the_first_request(server, tmp_path):
    source = HttpFile(id="file", url=server.add("/file", b"x"), public_only=True)
    assert expect_failure(source, tmp_path).code == "local_address"
    assert not server.seen


def test_fake_ip_range_is_allowed_for_names_but_not_literals(
    other_server, tmp_path, dns_records, monkeypatch
):
    assert str(http_client._FAKE_IP_NETWORK) == "198.18.0.0/15"
    monkeypatch.setattr(http_client, "_FAKE_IP_NETWORK", ipaddress.ip_network("127.0.0.2/32"))
    dns_records["cdn.test"] = ["127.0.0.2"]
    url = other_server.add("/file", b"data")
    assert expect_failure(HttpFile(id="file", url=url, public_only=True), tmp_path).code == "local_address"
    source = HttpFile(id="file", url=url.replace("127.0.0.2", "cdn.test"), public_only=True)
    assert download_file(source, tmp_path).read_bytes() == b"data"


def test_unresponsive_first_address_does_not_use_the_full_timeout(server, tmp_path, dns_records):
    dns_records["dual.test"] = ["127.0.0.3", "127.0.0.1"]
    with ExitStack() as stack:
        # Once its backlog is full, the listener drops SYN packets.
        listener = stack.enter_context(socket.create_server(("127.0.0.3", server.server_port), backlog=0))
        stack.enter_context(socket.create_connection(listener.getsockname()))
        url = server.add("/file", b"data").replace("127.0.0.1", "dual.test")
        spec = make_spec(url, limits={"network_timeout_seconds": 3600})
        assert download_file(spec, tmp_path).read_bytes() == b"data"


@pytest.mark.parametrize("location", ["file:///nowhere", "ftp://127.0.0.1/f", "http://[bad", "http://a b/"])
def test_redirect_location_must_be_an_http_url(server, tmp_path, location):
    assert (
        expect_failure(server.add("/file", respond_with_redirect(location)), tmp_path).code == "invalid_url"
    )


def test_redirect_limit_is_enforced(server, tmp_path):
    assert (
        expect_failure(server.add("/loop", respond_with_redirect("/loop")), tmp_path).code
        == "too_many_redirects"
    )
    url = server.add("/once", respond_with_redirect(server.add("/file", b"x")))
    assert expect_failure(make_spec(url, limits={"redirects_max": 0}), tmp_path).code == "too_many_redirects"
    assert not server.requests("/file")


def test_only_allowed_hosts_are_requested(server, other_server, tmp_path):
    url = server.add("/file", respond_with_redirect(other_server.add("/file", b"x")))
    assert expect_failure(make_spec(url, hosts=("127.0.0.1",)), tmp_path).code == "forbidden_host"
    assert not other_server.seen


def test_informational_responses_are_skipped(server, tmp_path):
    def send_early_hints(request):
        request.begin(103, {"Link": "</style.css>; rel=preload"})
        File(b"data")(request)

    assert download_file(server.add("/file", send_early_hints), tmp_path).read_bytes() == b"data"


def test_cookies_and_credentials_stop_at_a_third_party_redirect(server, other_server, tmp_path):
    def get_cookies(url):
        return f"path={url.rpartition('/')[2]}" if url.startswith(server.url) else None

    other_server.add("/third", respond_with_redirect(server.add("/fourth", b"x")))
    server.add(
        "/second",
        respond_with_status(302, Location=f"{other_server.url}/third", Set_Cookie="session=refreshed"),
    )
    url = server.add("/first", respond_with_redirect("/second"))
    source = HttpFile(
        id="file", url=url, headers={"accept-language": "en"}, credentials={"Authorization": "key"}
    )
    download_file(source, tmp_path, get_cookies=get_cookies)
    requests = [*server.seen[:2], *other_server.seen, server.seen[2]]
    assert [
        [seen_request.headers[name] for name in ("Cookie", "Authorization", "Accept-Language")]
        for seen_request in requests
    ] == [
        ["path=first", "key", "en"],
        ["path=second", "key", "en"],
        [None, None, "en"],
        [None, None, "en"],
    ]


def test_cookie_set_by_a_redirect_replaces_the_browser_cookie(server, tmp_path):
    url = server.add(
        "/start", respond_with_status(302, Location=server.add("/file", b"x"), Set_Cookie="ticket=new")
    )
    download_file(url, tmp_path, get_cookies=lambda url: "ticket=old; session=1")
    assert server.seen[1].headers["Cookie"] == "session=1; ticket=new"


def test_third_party_receives_the_cookie_that_it_set(server, other_server, tmp_path):
    other_server.add(
        "/start", respond_with_status(302, Location=other_server.add("/file", b"x"), Set_Cookie="ticket=1")
    )
    download_file(server.add("/start", respond_with_redirect(f"{other_server.url}/start")), tmp_path)
    assert [request.headers["Cookie"] for request in other_server.seen] == [None, "ticket=1"]


def test_cookie_set_by_a_playlist_is_sent_only_within_its_scope(server, tmp_path, dns_records):
    dns_records["site.test"] = dns_records["cdn.site.test"] = ["127.0.0.1"]
    paths = ["/video/0.ts", "/other/1.ts", "/video/2.ts"]
    for path in paths:
        server.add(path, b"\0")
    uris = [*paths[:2], f"//cdn.site.test:{server.server_port}{paths[2]}"]
    url = server.add(
        "/video/index", File(make_playlist(*list_segments(*uris)), headers={"Set-Cookie": "ticket=1"})
    )
    download_file(Hls(id="stream", url=url.replace("127.0.0.1", "site.test")), tmp_path)
    assert [server.requests(path)[0].headers["Cookie"] for path in paths] == ["ticket=1", None, None]


def test_plan_cannot_override_reserved_headers(server, tmp_path):
    headers = {
        "host": "x",
        "Range": "bytes=1-",
        "If-None-Match": "*",
        "Accept-Encoding": "br",
        "user-agent": "own",
    }
    source = HttpFile(id="file", url=server.add("/file", b"data"), headers=headers)
    assert download_file(source, tmp_path).read_bytes() == b"data"
    expected = [[server.url.removeprefix("http://")], ["bytes=0-"], None, ["identity"], ["own"]]
    assert [server.seen[0].headers.get_all(name) for name in headers] == expected


@pytest.fixture
def tls_server(tmp_path, dns_records):
    """A server for secure.test and 127.0.0.2, trusted if SSL_CERT_FILE is `tmp_path / "cert"`."""
    dns_records["secure.test"] = dns_records["other.test"] = ["127.0.0.2"]
    with serve_files(
        "127.0.0.2", create_server_context(tmp_path, "IP:127.0.0.2", "DNS:secure.test")
    ) as server:
        server.add("/file", b"secure")
        yield server


def test_certificate_must_be_trusted_and_match_the_host_of_each_hop(tls_server, tmp_path, monkeypatch):
    url = f"https://secure.test:{tls_server.server_port}"
    assert expect_failure(f"{url}/file", tmp_path).code == "untrusted_certificate"
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert download_file(f"{url}/file", tmp_path).read_bytes() == b"secure"
    tls_server.add("/start", respond_with_redirect(f"{url}/file".replace("secure", "other")))
    assert expect_failure(f"{url}/start", tmp_path).code == "untrusted_certificate"


def test_ca_without_key_usage_is_accepted(tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    leaf_options = "-addext subjectAltName=IP:127.0.0.2 -addext basicConstraints=CA:false"
    for options in (
        "-keyout ca.key -out ca -subj /CN=ca",
        f"-keyout key -out cert -subj /CN=leaf -CA ca -CAkey ca.key {leaf_options}",
    ):
        subprocess.run(f"{command} {options}".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
    with serve_files("127.0.0.2", context) as server:
        assert download_file(server.add("/file", b"secure"), tmp_path).read_bytes() == b"secure"


def test_https_proxy_is_used_for_every_name_regardless_of_dns(tls_server, server, tmp_path, monkeypatch):
    def tunnel_to_tls_server(request):
        tunnels.append((request.path.partition(":")[0], request.headers["Proxy-Authorization"]))
        request.begin(200, {})
        with socket.create_connection(tls_server.server_address) as upstream_socket:
            peers = {upstream_socket: request.connection, request.connection: upstream_socket}
            while data := (readable_socket := select.select(peers, [], [])[0][0]).recv(65536):
                peers[readable_socket].sendall(data)

    tunnels, url = [], f"{tls_server.url}/file"
    named_source = HttpFile(id="file", url=url.replace("127.0.0.2", "secure.test"), public_only=True)
    monkeypatch.setattr(Request, "do_CONNECT", tunnel_to_tls_server, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    monkeypatch.setenv("https_proxy", server.url.replace("//", "//me:p%40ss@"))
    assert download_file(url, tmp_path).read_bytes() == b"secure" and not tunnels
    assert download_file(url, tmp_path, **CLASSIFIER).read_bytes() == b"secure"
    assert download_file(named_source, tmp_path).read_bytes() == b"secure"
    assert tunnels == [("127.0.0.2", "Basic bWU6cEBzcw=="), ("secure.test", "Basic bWU6cEBzcw==")]
    monkeypatch.setenv("https_proxy", server.url.replace("http", "ftp"))
    assert "https_proxy must be" in expect_failure(named_source, tmp_path).message
    monkeypatch.setenv("no_proxy", "secure.test")
    assert expect_failure(named_source, tmp_path).code == "local_address"


def test_http_proxy_is_not_a_route_to_local_addresses(server, tmp_path, dns_records, monkeypatch):
    dns_records["intranet.test"] = ["127.0.0.1"]
    monkeypatch.setenv("http_proxy", server.url)
    server.add("http://public.test/file", b"proxied")
    server.add("http://public.test/start", respond_with_redirect("http://intranet.test/private"))
    assert download_file("http://public.test/file", tmp_path).read_bytes() == b"proxied"
    assert expect_failure("http://public.test/start", tmp_path).code == "local_address"
    assert len(server.seen) == 2
