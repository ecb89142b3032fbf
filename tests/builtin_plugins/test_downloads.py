"""Downloads by the bundled plugins, compared with what Chromium itself saves."""

import gzip
import zlib
from compression import zstd

import brotli
import pytest

from tests.support import media
from tests.support.file_server import File, respond_with_redirect, respond_with_status, serve_files
from tests.support.waiting import wait_until

PLUGIN = "builtin.page"
PDF, CSV, ARCHIVE = b"%PDF-1.4\n", b"id,name\n1,row\n", gzip.compress(bytes(100))


def make_attachment(parameters, body=PDF, mime="application/pdf"):
    return File(body, mime, {"Content-Disposition": f"attachment; {parameters}"})


def make_encoded_csv(encoding, body):
    return File(body, "text/csv", {"Content-Encoding": encoding}, ranges=False)


def require_ticket(request):
    (
        File(PDF, "application/pdf")
        if "ticket=1" in request.headers.get("Cookie", "")
        else respond_with_status(403)
    )(request)


@pytest.fixture(scope="module")
def site(harness):
    harness.host.run("plugin", "sites", PLUGIN, "--add", "127.0.0.1")
    with serve_files() as server:
        server.add("/storage/final.pdf", File(PDF, "application/pdf"))
        server.add("/protected.pdf", require_ticket)
        yield server


def visit_page(harness, site, body, path="/"):
    html = f"<!doctype html><meta charset=utf-8><title>A page</title>{body}".encode()
    harness.load_url(site.add(path, File(html, "text/html")), PLUGIN)
    return html


def download_link(harness, url):
    [resource_id] = harness.call_operation(PLUGIN, "resolve", url=url)["resourceIds"]
    return harness.host.run_command("create_download", resourceId=resource_id, waitSeconds=50)


@pytest.mark.parametrize(
    ("path", "download_attribute", "route", "expected_name"),
    [
        ("/download.php?id=1", "", make_attachment('filename="invoice-17.pdf"'), "invoice-17.pdf"),
        (
            "/files/2/",
            "",
            make_attachment('filename="a-1.2.tar.gz";', ARCHIVE, "application/gzip"),
            "a-1.2.tar.gz",
        ),
        ("/3", "", make_attachment("filename=x.pdf; filename*=UTF-8''%E6%8A%A5%E5%91%8A.pdf"), "报告.pdf"),
        ("/4", "", make_attachment('filename="年报.pdf"'.encode().decode("latin-1")), "年报.pdf"),
        ("/5", "", make_attachment('filename="caf%C3%A9 1.pdf"'), "café 1.pdf"),
        ("/6", "", make_attachment('filename="=?UTF-8?B?5paH5Lu2LnBkZg==?="'), "文件.pdf"),
        ("/7", "", make_attachment('filename="a/b;c.pdf"'), "a_b;c.pdf"),
        ("/twice", "", make_attachment("filename*=utf-8'en'%25C3%25A9.pdf;"), "%C3%A9.pdf"),
        ("/8", "", make_attachment("filename=LICENSE", CSV, "text/plain"), "LICENSE"),
        ("/9.pdf", "ignored.pdf", make_attachment("filename=header.csv", CSV, "text/csv"), "header.csv"),
        ("/10", "prices.csv", File(CSV, "text/csv", {"Content-Disposition": "inline"}), "prices.csv"),
        ("/11", "summary", File(PDF, "application/pdf"), "summary.pdf"),
        ("/fetch.php?id=12", "", File(PDF, "application/pdf"), "fetch.pdf"),
        ("/13", "", respond_with_redirect("/storage/final.pdf"), "final.pdf"),
        (
            "/14.pdf",
            "",
            respond_with_status(302, Location="/protected.pdf", Set_Cookie="ticket=1"),
            "protected.pdf",
        ),
        ("/docs/guide", "", File(b"<!doctype html><title>Guide</title>", "text/html"), "guide.html"),
        ("/x-gzip.csv", "", make_encoded_csv("x-gzip", gzip.compress(CSV)), "x-gzip.csv"),
        (
            "/stacked.csv",
            "",
            make_encoded_csv("deflate, gzip", gzip.compress(zlib.compress(CSV))),
            "stacked.csv",
        ),
        ("/br.csv", "", make_encoded_csv("br", brotli.compress(CSV)), "br.csv"),
        ("/zstd.csv", "", make_encoded_csv("zstd", zstd.compress(CSV)), "zstd.csv"),
        ("/b.tar.gz", "", File(ARCHIVE, "application/gzip", {"Content-Encoding": "gzip"}), "b.tar.gz"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else "",
)
def test_saved_name_and_bytes_equal_chromiums(
    harness, site, tmp_path, path, download_attribute, route, expected_name
):
    site.add(path.partition("?")[0], route)
    visit_page(harness, site, f'<a href="{path}" download="{download_attribute}">File</a>')
    task = download_link(harness, site.url + path)
    assert task.get("outputPath") == str(harness.host.downloads / expected_name), task

    harness.browser.call_command("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    harness.tab.evaluate_js("document.querySelector('a').click()")
    expected_files = {expected_name: (harness.host.downloads / expected_name).read_bytes()}

    def read_finished_files():
        paths = [
            file_path
            for file_path in tmp_path.iterdir()
            if file_path.suffix != ".crdownload" and file_path.name[0] != "."
        ]
        return {file_path.name: data for file_path in paths if (data := file_path.read_bytes())}

    assert wait_until(read_finished_files, "Chromium's download") == expected_files


@pytest.mark.parametrize(
    ("path", "expected_name"), [("/", "A page.html"), ("/wiki/File.png", "File.png.html")]
)
def test_open_page_is_saved_as_html(harness, site, path, expected_name):
    html = visit_page(harness, site, "<input type=password>", path)
    harness.host.run("call", "page", "resolve", "download=true")
    assert (harness.host.downloads / expected_name).read_bytes() == html


def test_playlist_without_an_extension_is_saved_as_video_unless_it_is_live(harness, site, tmp_path):
    site.add_directory("/talk", media.write_hls(tmp_path))
    playlist = site.routes["/talk/index.m3u8"].body
    live_playlist = playlist.replace(b"#EXT-X-ENDLIST", b"").replace(b"TYPE:VOD", b"TYPE:EVENT")
    url, live_url = site.add("/talk/manifest", playlist), site.add("/talk/live.m3u8", live_playlist)
    visit_page(harness, site, f"<video src={url} preload=none></video><a href={live_url}>Live</a>")
    assert download_link(harness, url)["outputPath"] == str(harness.host.downloads / "manifest.ts")
    assert media.probe_media(harness.host.downloads / "manifest.ts") == (
        ["audio", "video"],
        media.SAMPLE_SECONDS,
    )
    assert "the stream is live" in download_link(harness, live_url)["error"]


def test_redirect_to_another_host_does_not_receive_the_page_url(harness, site):
    with serve_files("127.0.0.2") as cdn:
        url = site.add("/moved.pdf", respond_with_redirect(cdn.add("/moved.pdf", PDF)))
        visit_page(harness, site, f"<a href={url}>File</a>")
        harness.load_url(f"{site.url}/?session=secret#access_token=secret", PLUGIN)
        assert download_link(harness, url)["state"] == "completed"
    assert site.requests("/moved.pdf")[0].headers["Referer"] == f"{site.url}/?session=secret"
    assert cdn.seen[0].headers["Referer"] == f"{site.url}/"
