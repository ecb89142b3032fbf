"""Tests that each request in a redirect chain has only the headers that a browser would send."""

import pytest
from msgspec.structs import replace

from hostactors.downloads.engine.request_headers import select_headers
from hostactors.downloads.engine.spec import Hls, HttpFile
from hostactors.downloads.engine.targets import Target
from tests.downloads.engine.helpers import download_file, make_random_bytes, make_spec
from tests.support.file_server import respond_with_redirect

SITE, CDN, MIRROR = "https://site.test", "https://cdn.test", "https://mirror.test"
PAGE_URL = "https://user:password@site.test/page?session=secret#access_token=secret"


def select_for_redirect_chain(urls, **fields):
    targets = [Target.parse(url, public_only=False) for url in urls]
    last_target = replace(targets[-1], redirect_origins=tuple(target.origin for target in targets[:-1]))
    return select_headers(HttpFile(id="file", url=urls[0], **fields), targets[0].origin, last_target)


@pytest.mark.parametrize(
    ("page_url", "urls", "expected"),
    [
        (PAGE_URL, [SITE], f"{SITE}/page?session=secret"),
        (PAGE_URL, [CDN], f"{SITE}/"),
        (PAGE_URL, [f"{SITE}:8443"], f"{SITE}/"),
        (PAGE_URL, [SITE, CDN, SITE], f"{SITE}/"),
        (PAGE_URL, ["http://site.test"], None),
        (PAGE_URL, ["http://cdn.test", SITE], None),
        (PAGE_URL, ["http://localhost"], f"{SITE}/"),
        ("http://site.test/page", ["http://cdn.test"], "http://site.test/"),
        (f"{SITE}/{'x' * 5000}", [SITE], f"{SITE}/"),
        ("file:///page.html", [SITE], None),
    ],
)
def test_referer_follows_the_default_policy(page_url, urls, expected):
    assert select_for_redirect_chain(urls, headers={"referer": page_url}).get("Referer") == expected


@pytest.mark.parametrize(
    ("urls", "expected"),
    [([CDN], SITE), ([SITE, CDN], SITE), ([CDN, CDN], SITE), ([CDN, MIRROR], "null"), ([CDN, SITE], "null")],
)
def test_origin_is_null_after_a_third_party_redirects_across_origins(urls, expected):
    assert select_for_redirect_chain(urls, headers={"origin": PAGE_URL}) == {"Origin": expected}


@pytest.mark.parametrize(
    ("urls", "is_sent"),
    [
        ([SITE, SITE], True),
        (["http://site.test", SITE], True),
        ([SITE, "http://site.test"], False),
        ([SITE, CDN], False),
        ([SITE, CDN, SITE], False),
    ],
)
def test_credentials_are_dropped_after_a_cross_origin_redirect(urls, is_sent):
    assert bool(select_for_redirect_chain(urls, credentials={"Authorization": "secret"})) is is_sent


def test_range_requests_after_a_redirect_have_the_reduced_referer(server, other_server, tmp_path):
    url = server.add("/file", respond_with_redirect(other_server.add("/file", make_random_bytes(500_000))))
    source = HttpFile(id="file", url=url, headers={"Referer": f"{server.url}/?query#fragment"})
    download_file(make_spec(source), tmp_path)
    assert {request.headers["Referer"] for request in server.seen} == {f"{server.url}/?query"}
    assert {request.headers["Referer"] for request in other_server.seen} == {f"{server.url}/"}


def test_segments_on_another_origin_get_no_page_url_or_credentials(server, other_server, tmp_path):
    segment_url = other_server.add("/0.ts", b"\0segment")
    url = server.add("/index.m3u8", f"#EXTM3U\n#EXTINF:1,\n{segment_url}\n#EXT-X-ENDLIST".encode())
    headers, credentials = {"Referer": f"{server.url}/?query#fragment"}, {"Authorization": "secret"}
    download_file(Hls(id="video", url=url, headers=headers, credentials=credentials), tmp_path)
    [request] = other_server.seen
    assert (request.headers["Referer"], request.headers["Authorization"]) == (f"{server.url}/", None)
