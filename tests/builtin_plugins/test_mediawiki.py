"""Tests `builtin.mediawiki` in Chromium, against a private MediaWiki installation."""

import hashlib
import json
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.builtin_plugins.wiki_content import FILES, LONG_TEXT, LONG_TITLES
from tests.support.file_server import File, serve_files
from tests.support.waiting import wait_until

PLUGIN = "builtin.mediawiki"


@pytest.fixture(scope="module", autouse=True)
def added_sites(harness):
    for site in ("127.0.0.1", "localhost"):
        harness.host.run("plugin", "sites", "mediawiki", "--add", site)


@pytest.fixture
def logged_in(harness, wiki):
    """Provide the harness with its tab logged in to the wiki and showing an article."""
    url = wiki.get_url("Actor model")
    if harness.load_url(url, PLUGIN)["login"] != "authenticated":
        wiki.log_in(harness.tab)
        harness.load_url(url, PLUGIN)
    return harness


def list_titles(chunks):
    return [item["title"] for chunk in chunks for item in chunk["items"]]


def test_the_shell_searches_and_reads_a_private_wiki(logged_in):
    results = logged_in.host.run_json("call", "mediawiki", "search", "query=queue")["result"]["data"]
    [item] = results["items"]
    assert (item["title"], results["total"]) == ("Mailbox", 1)
    assert "A queue that an actor reads." in item["summary"]

    text_data = logged_in.host.run_json("call", "mediawiki", "text", f"id={item['id']}")["result"]["data"]
    assert text_data["text"] == "A queue that an actor reads."


async def test_an_agent_searches_reads_and_downloads_a_file_with_the_expected_hash(logged_in):
    async with logged_in.host.connect_mcp() as agent:

        async def call_tool(tool, **arguments):
            response = await agent.call_tool(tool, arguments)
            assert not response.is_error, response
            return response.structured_content["data"]

        async def call_operation(operation, **inputs):
            request = {"pluginId": PLUGIN, "operationId": operation, "input": inputs, "waitSeconds": 50}
            return await call_tool("invoke_plugin_operation", **request)

        [page] = (await call_operation("search", query="computation"))["result"]["data"]["items"]
        text = (await call_operation("text", id=page["id"]))["result"]["data"]["text"]
        assert text.startswith("An **actor** is a unit of [computation](http://127.0.0.1:")

        [resource_id] = (await call_operation("resolve", id=page["id"]))["resourceIds"]
        task = await call_tool("create_download", resourceId=resource_id, waitSeconds=50)

    assert task["state"] == "completed", task
    output_path = Path(task["outputPath"])
    assert output_path.read_bytes() == FILES["Notes_1.txt"]
    assert task["sha256"] == hashlib.sha256(FILES["Notes_1.txt"]).hexdigest()


def test_a_call_after_logout_reports_that_a_login_is_required(logged_in, wiki):
    wiki.log_out(logged_in.tab)
    assert logged_in.load_url(wiki.get_url("Actor model"), PLUGIN)["login"] == "required"

    process = logged_in.host.run("call", "mediawiki", "search", "query=queue", check=False)
    assert process.returncode == 1
    assert "log in" in process.stderr.lower()


def test_the_login_state_follows_a_logout_and_login_in_another_tab(logged_in, wiki):
    [session] = logged_in.list_sessions(PLUGIN)
    other_tab = logged_in.browser.open_tab("about:blank")
    try:
        wiki.log_out(other_tab)
        logged_in.host.wait_for_pages(pageSessionId=session["pageSessionId"], login="required")
        wiki.log_in(other_tab)
        logged_in.host.wait_for_pages(pageSessionId=session["pageSessionId"], login="authenticated")
    finally:
        other_tab.close()
        wait_until(lambda: len(logged_in.list_sessions(PLUGIN)) == 1)


def test_an_expired_session_fails_the_call_and_corrects_the_state(logged_in):
    logged_in.tab.call_command("Network.clearBrowserCookies")
    assert logged_in.get_failure_reason(PLUGIN, "search", query="queue") == "login_required"
    logged_in.host.wait_for_pages(pluginId=PLUGIN, login="required")


def test_a_public_wiki_is_read_without_a_login(harness, wiki):
    assert harness.load_url(wiki.get_url("Mailbox", host="localhost"), PLUGIN)["login"] == "unknown"
    assert harness.read_data(PLUGIN, "current-content")["title"] == "Mailbox"
    assert list_titles(harness.read_chunks(PLUGIN, "search", query="mailbox")) == ["Actor model"]


def test_cursors_return_each_page_once(logged_in):
    expected = ["Actor model", "Mailbox", "Q&A / 100% sure?"]
    listed_chunks = logged_in.read_chunks(PLUGIN, "list", category="category:Concurrency", limit=2)
    assert (list_titles(listed_chunks), len(listed_chunks)) == (expected, 2)
    assert list_titles(logged_in.read_chunks(PLUGIN, "list", prefix="A", limit=1)) == [
        "Actor model",
        "Attachments",
    ]
    results = list_titles(logged_in.read_chunks(PLUGIN, "search", query="actor", limit=1))
    assert sorted(set(results) - {"Actors"}) == expected
    assert len(results) == len(set(results))


def test_a_word_that_is_only_in_a_title_is_found_first(logged_in):
    assert list_titles(logged_in.read_chunks(PLUGIN, "search", query="mailbox")) == ["Mailbox", "Actor model"]


@pytest.mark.parametrize(
    ("operation", "inputs"), [("list", {"category": "Long"}), ("search", {"query": "longwinded"})]
)
def test_items_that_exceed_the_result_size_continue_in_the_next_chunk(logged_in, operation, inputs):
    chunks = logged_in.read_chunks(PLUGIN, operation, limit=100, **inputs)
    assert len(chunks) == 2
    assert sorted(list_titles(chunks)) == LONG_TITLES


def test_detail_follows_a_redirect_and_matches_current_content(logged_in):
    detail = logged_in.read_data(PLUGIN, "detail", title="actors")
    assert detail["summary"] == "An actor is a unit of computation that shares no memory."
    assert (detail["title"], detail["updatedAt"]) == ("Actor model", "2026-01-02T03:04:05Z")
    assert "Concurrency" in detail["categories"]
    assert logged_in.read_data(PLUGIN, "current-content") == detail


def test_the_url_of_a_title_with_reserved_characters_loads_its_page(logged_in):
    detail = logged_in.read_data(PLUGIN, "detail", title="Q&A / 100% sure?")
    logged_in.load_url(detail["pageUrl"], PLUGIN)
    assert logged_in.read_data(PLUGIN, "current-content")["id"] == detail["id"]


@pytest.mark.parametrize(
    "inputs",
    [
        {"title": "No such page"},
        {"title": "<>"},
        {"title": "Mailbox|Actors"},
        {"title": "Special:Version"},
        {"id": "99999"},
        {"id": "Mailbox"},
    ],
)
def test_a_missing_page_is_not_found(logged_in, inputs):
    for operation in ("detail", "text", "resolve"):
        assert logged_in.get_failure_reason(PLUGIN, operation, **inputs) == "not_found"


def test_the_chunks_of_a_long_text_concatenate_to_the_original(logged_in):
    chunks = logged_in.read_chunks(PLUGIN, "text", title="Long read", format="wikitext")
    assert "".join(chunk["text"] for chunk in chunks) == LONG_TEXT
    assert len(chunks) > 5
    assert all(chunk["text"].endswith("\n\n") for chunk in chunks[:-1])
    assert all(len(json.dumps(chunk, ensure_ascii=False).encode()) < 25_000 for chunk in chunks)


def test_a_page_with_many_files_is_downloaded_across_result_pages(logged_in):
    process = logged_in.host.run(
        "call", "mediawiki", "resolve", "title=Attachments", "download=true", "--pages", 9
    )
    for content in FILES.values():
        assert hashlib.sha256(content).hexdigest() in process.stdout + process.stderr
    assert (logged_in.host.downloads / "Notes 6.txt").read_bytes() == FILES["Notes_6.txt"]


def test_resolve_accepts_a_file_title_and_a_page_without_files(logged_in):
    [file] = logged_in.read_data(PLUGIN, "resolve", title="File:Notes 2.txt")["items"]
    assert file["sha1"] == hashlib.sha1(FILES["Notes_2.txt"]).hexdigest()
    assert logged_in.read_data(PLUGIN, "resolve", title="Mailbox", download=True)["items"] == []


def test_downloads_follow_the_wikimedia_client_policies(logged_in):
    [resource_id] = logged_in.call_operation(PLUGIN, "resolve", title="File:Notes 3.txt")["resourceIds"]
    task = logged_in.host.run_command("create_download", resourceId=resource_id, waitSeconds=50)
    assert (task["state"], task["plan"]["inputs"][0]["options"]) == ("completed", {"maxConnections": 2})


@pytest.fixture(scope="module")
def fake_wikimedia():
    """A site with the responses that only Wikimedia's CirrusSearch and shared file repository produce."""
    with serve_files() as server:
        server.add("/", File(b"<link rel=EditURI href=/w/api.php?action=rsd>", "text/html"))
        yield server


def load_fake_wiki(harness, server, search_route):
    file_page = {"ns": 6, "title": "File:Owl.jpg", "missing": True, "imagerepository": "shared"}
    file_page["imageinfo"] = [
        {
            "url": "/Owl.jpg",
            "mime": "image/jpeg",
            "size": 3,
            "sha1": "0" * 40,
            "timestamp": "2026-01-02T03:04:05Z",
        }
    ]

    def handle_api_request(request):
        parameters = dict(parse_qsl(urlsplit(request.path).query))
        if not request.headers.get("Api-User-Agent", "").startswith("hostactors"):
            return request.reply(403)
        if parameters.get("list") == "search":
            return search_route(request)
        query = {"general": {"articlepath": "/wiki/$1"}, "userinfo": {"id": 0, "anon": True}}
        query["pages"] = [file_page] if parameters.get("titles") == file_page["title"] else []
        return request.reply(200, json.dumps({"query": query}).encode())

    server.add("/w/api.php", handle_api_request)
    harness.load_url(server.url, PLUGIN)


def test_a_shared_file_in_search_results_has_a_usable_id(harness, fake_wikimedia):
    search_hits = [{"ns": 6, "title": title, "pageid": 0} for title in ("File:Owl.jpg", "File:Wren.jpg")]
    load_fake_wiki(harness, fake_wikimedia, File(json.dumps({"query": {"search": search_hits}}).encode()))
    items = harness.read_data(PLUGIN, "search", query="bird")["items"]
    assert [item["id"] for item in items] == ["File:Owl.jpg", "File:Wren.jpg"]
    assert harness.read_data(PLUGIN, "detail", id=items[0]["id"])["size"] == 3
    [file] = harness.read_data(PLUGIN, "resolve", id=items[0]["id"])["items"]
    assert file["url"] == f"{fake_wikimedia.url}/Owl.jpg"


def test_a_busy_search_backend_is_reported_as_rate_limiting(harness, fake_wikimedia):
    body = json.dumps({"error": {"code": "cirrussearch-too-busy-error", "info": "Search is too busy."}})
    load_fake_wiki(harness, fake_wikimedia, File(body.encode(), headers={"Retry-After": "1"}))
    execution = harness.call_operation(PLUGIN, "search", query="bird")
    assert (execution["reason"], execution["retryAfterSeconds"]) == ("rate_limited", 1)
