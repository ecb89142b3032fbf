"""Tests that an error page or error message with HTTP status 200 is not saved as the file."""

import pytest

from hostactors.downloads.engine.spec import HttpFile, XorPrefix
from tests.downloads.engine.helpers import download_file, expect_failure, make_random_bytes, run_pipeline
from tests.support.file_server import File, respond_with_redirect

LOGIN_PAGE = b"\n<!DOCTYPE html><title>Log in</title><form></form>"
ARTICLE = b"<!doctype html><title>Guide</title><p>Text"
ATTACHMENT = {"Content-Disposition": "attachment"}


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (File(LOGIN_PAGE, "text/html; charset=utf-8"), {"mime": "video/mp4"}),
        (File(LOGIN_PAGE, "application/octet-stream"), {"extension": ".pdf"}),
        (File(LOGIN_PAGE, "text/html", ATTACHMENT), {"extension": ".pdf"}),
        (File(b"Please log in.", "text/html"), {"extension": ".zip"}),
        (File(LOGIN_PAGE, "text/html"), {"mime": "text/csv"}),
        (File(b"<form></form>", "text/html"), {"extension": ".txt"}),
        (File(ARTICLE, "text/html"), {}),
        (File(LOGIN_PAGE, "text/html"), {"allow_html": True}),
        (File(ARTICLE + b" " * 5000 + b"<input type=password>", "text/html"), {"allow_html": True}),
        (respond_with_redirect("/user/sign_in"), {"allow_html": True}),
        (respond_with_redirect("/user/sign_in"), {"mime": "text/html"}),
    ],
)
def test_login_page_is_rejected(server, tmp_path, route, fields):
    server.add("/user/sign_in", File(ARTICLE, "text/html"))
    source = HttpFile(id="file", url=server.add("/file", route), **fields)
    assert expect_failure(source, tmp_path).code == "login_required"


@pytest.mark.parametrize("extension", [".mp4", ".pdf", ".zip", ".tar.gz", ".docx", ".png", ".exe", ".npy"])
@pytest.mark.parametrize(
    "file",
    [
        File(b'{"error": "expired"}', "application/json"),
        File(b'{"error": "%s"}' % (b"x" * 2000)),
        File(b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>", "application/xml", ATTACHMENT),
        File(b"Traceback\n" * 500, "text/plain"),
        File("链接已过期".encode("gbk"), "text/plain"),
        File("Link expired".encode("utf-16")),
        File(b"Forbidden"),
        File(b""),
    ],
)
def test_text_is_rejected_in_place_of_a_binary_file(server, tmp_path, extension, file):
    assert expect_failure(server.add(f"/file{extension}", file), tmp_path).code == "bad_response"


@pytest.mark.parametrize("extension", [".doc", ".xls", ".ppt"])
@pytest.mark.parametrize(
    "file",
    [
        File(b'{"error": "expired"}', "application/json"),
        File(b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>", "application/xml", ATTACHMENT),
        File(b"Link expired\n", "text/plain"),
        File(b""),
    ],
)
def test_error_message_is_rejected_in_place_of_a_legacy_office_file(server, tmp_path, extension, file):
    assert expect_failure(server.add(f"/file{extension}", file), tmp_path).code == "bad_response"


@pytest.mark.parametrize("extension", [".bin", ".csv", ".tsv"])
@pytest.mark.parametrize(
    "file",
    [
        File(b'{"error": "expired"}', "application/json"),
        File(b'{"code": 403, "message": "Forbidden"}', headers=ATTACHMENT),
        File(b'{"errors": [{"detail": "%s"}]}' % (b"x" * 20_000), "text/plain"),
    ],
)
def test_json_error_is_rejected_in_place_of_a_bin_or_csv_file(server, tmp_path, extension, file):
    assert expect_failure(server.add(f"/file{extension}", file), tmp_path).code == "bad_response"


@pytest.mark.parametrize(
    ("file", "fields"),
    [
        (File(LOGIN_PAGE, "text/html"), {"mime": "text/html"}),
        (File(LOGIN_PAGE, "text/html"), {"extension": ".html"}),
        (File(LOGIN_PAGE, "text/html", ATTACHMENT), {}),
        (File(ARTICLE, "text/html"), {"allow_html": True}),
        (File(ARTICLE, "application/vnd.ms-excel", ATTACHMENT), {"extension": ".xls"}),
        (File(b"a\tb\n1\t2\n", "text/plain"), {"extension": ".xls"}),
        (File(b"<?xml version='1.0'?><Workbook/>", "text/xml"), {"extension": ".xls"}),
        (File(rb"{\rtf1 Text}", "text/plain"), {"extension": ".doc"}),
        (File(make_random_bytes(5000), "text/html"), {"mime": "image/png"}),
        (File(b"%PDF-1.4\n", "text/plain"), {"extension": ".pdf"}),
        (File(b'{"a": 1}', "text/html"), {"extension": ".json"}),
        (File(b"<svg/>", "text/html"), {"extension": ".svg"}),
        (File(b"a,b\n1,2\n", "text/html"), {"mime": "text/csv"}),
        (File(b'{"weights": [1], "error": null}', "application/json"), {"extension": ".bin"}),
        (File(b'{"message": "a"}\n{"message": "b"}\n'), {"extension": ".bin"}),
        (File(b'{"error": 1},2\n', "application/json"), {"extension": ".csv"}),
        (File(b'{"error": "expired"}', "application/json"), {"extension": ".json"}),
        (File(b'{"error": "expired"}', "application/json"), {}),
        (File(b'{"message": "a"}'), {"mime": "application/octet-stream"}),
        (File(b"let a: number;", "video/mp2t"), {"extension": ".ts"}),
        (File(b"ZW5jb2RlZA==", "text/plain"), {"extension": ".mp4", "transforms": (XorPrefix(b"\0"),)}),
    ],
)
def test_expected_page_or_mislabelled_file_is_accepted(server, tmp_path, file, fields):
    source = HttpFile(id="file", url=server.add("/file", file), **fields)
    assert download_file(source, tmp_path).read_bytes() == file.body


@pytest.mark.parametrize(
    ("path", "file", "mime", "extension"),
    [
        ("/a.tar.gz", File(b"\0"), "", ".tar.gz"),
        ("/get.php", File(b"\0", "image/png"), "", ".png"),
        ("/get.php", File(b"\0"), "video/mp4", ".mp4"),
        (
            "/get.php",
            File(b"\0", headers={"Content-Disposition": 'attachment; filename="../r.pdf"'}),
            "",
            ".pdf",
        ),
        ("/2401.12345", File(b"\0", "application/pdf"), "", ".pdf"),
    ],
)
def test_missing_extension_is_derived_from_the_response(server, tmp_path, path, file, mime, extension):
    assert (
        run_pipeline(HttpFile(id="file", url=server.add(path, file), mime=mime), tmp_path).extension
        == extension
    )
