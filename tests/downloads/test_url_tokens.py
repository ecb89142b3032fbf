"""Tests that URL tokens are sent to their server but omitted from files, listings, messages and logs."""

import logging

import msgspec
import pytest

from hostactors.contract.redaction import RedactingFormatter, redact_tab_url, redact_text, redact_url
from hostactors.downloads.cookies import Page
from hostactors.util.errors import RefusedError
from tests.downloads.engine.helpers import compute_sha256, make_random_bytes
from tests.downloads.harness import (
    encode_resources,
    make_captured_resource,
    make_collection,
    make_resource,
    open_harness,
)
from tests.support.file_server import File

BODY = make_random_bytes(200_000)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://a.test/f.pdf", "https://a.test/f.pdf"),
        ("https://a.test/f?Expires=1&x=SECRET", "https://a.test/f?REDACTED"),
        ("https://a.test/f?SECRET", "https://a.test/f?REDACTED"),
        ("https://a.test/watch?v=abc&t=SECRET#SECRET", "https://a.test/watch?v=abc&REDACTED#REDACTED"),
        ("https://a.test/?id=7&p=SECRET", "https://a.test/?id=7&REDACTED"),
        ("https://me:SE@CRET@a.test/@user", "https://a.test/@user"),
        ("https://a.test/f;jsessionid=SECRET/g", "https://a.test/f;REDACTED/g"),
        ("/f?a=SECRET", "/f?REDACTED"),
    ],
)
def test_redact_url_retains_only_page_identifiers(url, expected):
    assert redact_url(url) == redact_url(expected) == expected
    assert redact_text(f"Why? See '{url}'. #1") == f"Why? See '{expected}'. #1"


def test_redact_tab_url_retains_ordinary_parameters():
    url = "https://a.test/?q=tea&code=SECRET&next=%2F%3Ftoken%3DSECRET#/inbox&access_token=SECRET"
    assert redact_tab_url(url) == "https://a.test/?q=tea&REDACTED#/inbox&REDACTED"


def test_log_formatter_redacts_tracebacks():
    error = OSError("GET https://a.test/?s=SECRET failed")
    record = logging.makeLogRecord({"msg": "crashed", "exc_info": (OSError, error, None)})
    assert RedactingFormatter().format(record) == "crashed\nOSError: GET https://a.test/?REDACTED failed"


async def test_signed_download_resumes_after_a_restart_and_exposes_no_token(tmp_path, server):
    url = server.add("/f", File(BODY, disconnect_offset=150_000)) + "?s=SECRET x"
    fields = {
        "coverUrl": "http://me:SECRET@127.0.0.1/c.png",
        "metadata": {"mirrors": ["see /m?s=SECRET"], "accessToken": "SECRET"},
        "actions": [{"id": "more", "data": {"id": url}}],
    }
    child = make_resource(url, url, title="a", parent="album", resource=fields, headers={"X-Proof": "SECRET"})
    page = Page("http://127.0.0.1/page?s=SECRET#SECRET")
    async with open_harness(tmp_path) as harness:
        album, child = await harness.resource_service.publish_resources(
            harness.plugin, page, encode_resources(make_collection("album"), child)
        )
        tasks = [
            await harness.wait_for_task((await harness.resource_service.start_download(listed_resource)).id)
            for listed_resource in (album, child)
        ]
        assert [task.error_code for task in tasks] == ["incomplete", "incomplete"]
        assert b"SECRET" not in msgspec.json.encode((tasks, await harness.list_resources()))
        assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]
    server.add("/f", BODY)
    server.seen.clear()
    async with open_harness(tmp_path) as harness:
        await harness.resource_service.restart_download(tasks[1].id)
        assert (await harness.wait_for_task(tasks[1].id)).sha256 == compute_sha256(BODY)
        assert b"s=SECRET" in await harness.resource_service.get_action_input(
            "test.site", "list", child.id, "more"
        )
    assert "?s=SECRET" in server.seen[0].path and server.seen[0].headers["X-Proof"] == "SECRET"


@pytest.mark.parametrize("key_content", [None, b"damaged"])
async def test_lost_key_affects_only_signed_resources_until_it_is_restored(tmp_path, server, key_content):
    url, key_path = server.add("/f", b"x"), tmp_path / "secrets.key"
    async with open_harness(tmp_path) as harness:
        signed_resource, _ = await harness.publish_resources(
            make_resource("signed", f"{url}?s=SECRET"), make_resource("plain", url)
        )
        key = key_path.read_bytes()
        key_path.write_bytes(key_content) if key_content else key_path.unlink()
        assert [resource.title for resource in await harness.list_resources()] == ["plain", "signed"]
        task = await harness.wait_for_task(
            (await harness.resource_service.start_download(signed_resource)).id
        )
        assert task.error_code == "secret_unreadable" and "secrets.key" in task.error and not server.seen
        assert (await harness.download_resource(make_resource("plain", url))).state == "completed"
        if key_content:
            with pytest.raises(RefusedError, match=r"secrets\.key cannot be used: it has 7 bytes"):
                await harness.publish_resources(make_resource("signed", f"{url}?s=NEW"))
        key_path.write_bytes(key)
        assert (
            await harness.wait_for_task((await harness.resource_service.start_download(signed_resource)).id)
        ).state == "completed"


async def test_capture_key_that_is_a_signed_url_is_not_stored_with_its_artifact(harness, tmp_path):
    key = await harness.resource_service.captures.save_bytes(
        "test.site", b"text", "http://127.0.0.1/f?s=SECRET"
    )
    execution = await harness.run_resolve(make_captured_resource("g", key), operation_id="keep")
    assert (
        await harness.resource_service.artifacts.find_artifact(execution.artifact_ids[0])
    ).path.read_bytes() == b"text"
    assert not [path for path in tmp_path.glob("db*") if b"SECRET" in path.read_bytes()]


async def test_publishing_again_replaces_a_resource_whose_key_was_lost(harness, server, tmp_path):
    url = server.add("/f", b"x")
    await harness.publish_resources(make_resource("g", f"{url}?s=OLD"))
    (tmp_path / "secrets.key").unlink()
    assert (await harness.download_resource(make_resource("g", f"{url}?s=NEW"))).state == "completed"
    assert server.seen[0].path == "/f?s=NEW"
