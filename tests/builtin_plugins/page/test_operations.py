"""Tests `builtin.page` in Chromium, on minimal pages and on pages from third-party servers."""

import hashlib
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote

from tests.builtin_plugins.page.reader import PLUGIN
from tests.support.file_server import File
from tests.support.media import SAMPLE_SECONDS, probe_media, write_hls


@contextmanager
def start_server(*argv):
    """Start a program whose first output line contains its origin, and yield that origin."""
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield re.search(r"http://[\d.:]+", process.stdout.readline())[0]
        finally:
            process.kill()


def test_the_plugin_runs_only_on_sites_that_the_user_added(harness, site, reader):
    reader.load_html("<p>Added.")
    harness.tab.navigate_to(site.url.replace("127.0.0.1", "other.test") + "/page.html")
    harness.host.wait_for_pages(0, pluginId=PLUGIN)
    assert harness.host.run("call", "page", "text", check=False).returncode == 1


def test_an_article_from_mediawiki_is_read_without_boilerplate(harness, reader, wiki):
    harness.load_url(wiki.get_url("Actor model", host="localhost"), PLUGIN)
    text = re.sub(r"\(http://\S+\)", "(URL)", reader.read_markdown())
    assert text.startswith(
        "# Actor model\n\n"
        "An **actor** is a unit of [computation](URL) that shares *no* memory.\n\n"
        "## Rules\n\n"
        "1. Handle one message at a time.\n2. Then do any of these:\n"
        "   - send messages\n   - start actors\n\n"
        "## Limits\n\nMailbox sizes\n\n"
        "| Pool | Calls / Active | Calls / Running |\n| --- | --- | --- |\n"
        "| pages | 256 | 8 |\n| pages | 64 | 2 |\n\n"
        "## Example\n\n```\nwhile True:\n    handle(inbox.receive())\n```\n\n"
    )
    assert "Recent changes" not in text
    assert "Recent changes" in reader.read_markdown(scope="page")


def test_documentation_from_pydoc_is_not_mistaken_for_a_table(harness, reader):
    with start_server(sys.executable, "-u", "-m", "pydoc", "-n", "127.0.0.1", "-p", "0") as origin:
        harness.load_url(f"{origin}/bisect.html", PLUGIN)
        text = reader.read_markdown()
    assert re.search(r"^\*\*bisect_left\(a, x, .*\)\*\*\n\n.*Return the index where to insert", text, re.M)
    assert "| ---" not in text
    assert "Module Index" not in text


def test_the_tables_of_phpinfo_are_read_as_markdown_and_as_rows(harness, reader, tmp_path):
    (tmp_path / "index.php").write_text("<?php phpinfo(INFO_CONFIGURATION | INFO_MODULES);")
    with start_server("php", "-q", "-d", "precision=11", "-S", "127.0.0.1:0", "-t", tmp_path) as origin:
        harness.load_url(origin, PLUGIN)
    text = reader.read_markdown()
    assert "| Directive | Local Value | Master Value |\n| --- | --- | --- |\n" in text
    assert "\n| precision | 11 | 11 |\n" in text

    tables = [table for chunk in harness.read_chunks(PLUGIN, "tables") for table in chunk["items"]]
    assert len(tables) == text.count("|\n| --- |") > 20
    core_table = next(table for table in tables if table["caption"] == "Core" and table["rowCount"] > 50)
    rows = [
        row
        for chunk in harness.read_chunks(PLUGIN, "table", index=core_table["index"])
        for row in chunk["rows"]
    ]
    assert len(rows) == core_table["rowCount"]
    assert ["precision", "11", "11"] in rows


def test_the_chunks_of_a_text_come_from_one_snapshot(harness, reader):
    paragraphs = [f"{index} {'🎭' * 9000}" for index in range(4)]
    reader.load_html("".join(f"<p>{paragraph}" for paragraph in paragraphs))
    first_result = harness.call_operation(PLUGIN, "text")["result"]
    harness.tab.evaluate_js("document.body.replaceChildren()")
    remaining_markdown = reader.read_markdown(cursor=first_result["pagination"]["cursor"])
    assert first_result["data"]["text"] + remaining_markdown == "\n\n".join(paragraphs)


def test_the_session_follows_single_page_navigation(harness, site, reader):
    reader.load_html("<main><a href=/1>1</a><a href=/2>2</a></main>")
    cursor = harness.call_operation(PLUGIN, "links", limit=1)["result"]["pagination"]["cursor"]
    harness.tab.evaluate_js(
        "history.pushState(0, '', '/next'); document.querySelector('main').textContent = 'Next'"
    )
    harness.tab.evaluate_js("document.title = 'The next page'")

    harness.host.wait_for_pages(pluginId=PLUGIN, pageUrl=f"{site.url}/next", title="The next page")
    assert reader.read_markdown() == "Next"
    stale_process = harness.host.run("call", "page", "links", "--cursor", cursor, "--json", check=False)
    assert "cursor_expired" in stale_process.stderr


def test_links_and_media_are_absolute_and_listed_once(harness, site, reader):
    reader.load_html(
        "<nav><a href=/menu>Menu</a></nav><main><a href=a><img data-src=lazy.png src=data:, alt=''></a>"
        "<a href=a>A</a><a href=#top>Top</a><video title=Clip><source src=clip.mp4></video></main>"
    )
    origin = site.url
    assert harness.read_data(PLUGIN, "links")["items"] == [{"text": "A", "url": f"{origin}/a"}]
    assert len(harness.read_data(PLUGIN, "links", scope="page")["items"]) == 2
    media = [(item["kind"], item["url"]) for item in harness.read_data(PLUGIN, "media")["items"]]
    assert media == [("image", f"{origin}/lazy.png"), ("video", f"{origin}/clip.mp4")]


def test_a_text_file_is_read_verbatim(harness, reader, site):
    harness.load_url(site.add("/notes.txt", File(b"# a *b*\n\n  c", "text/plain")), PLUGIN)
    assert reader.read_markdown() == "# a *b*\n\n  c"


def test_a_selector_reads_one_element(harness, reader):
    reader.load_html("<p>One<footer>Two</footer>")
    assert reader.read_markdown(selector="footer") == "Two"
    assert harness.get_failure_reason(PLUGIN, "text", selector="#absent") == "not_found"
    assert harness.get_failure_reason(PLUGIN, "text", selector="p[") == "not_found"


def test_a_truncated_table_is_flagged(harness, reader):
    reader.load_html("<table><tr>" + "<th>h" * 120 + "<tr>" + f"<td>{'x' * 1000}" * 120 + "</table>")
    result = harness.call_operation(PLUGIN, "table")["result"]
    assert result["pagination"]["truncated"]
    assert len(result["data"]["rows"][0]) == 100
    assert "Columns after the first 100" in result["data"]["omitted"]
    assert reader.read_markdown().count("x" * 1000) == 120


def test_only_urls_that_the_page_refers_to_are_downloaded(harness, site, reader):
    content = bytes(range(256)) * 100
    site.add(quote("/年报 1+1.bin", safe="/+"), content)
    unlinked_url = site.add("/unlinked.bin", content)
    reader.load_html("<a href='年报 1+1.bin'>Report</a>")

    [link] = harness.read_data(PLUGIN, "links")["items"]
    process = harness.host.run("call", "page", "resolve", f"url={link['url']}", "download=true")
    assert hashlib.sha256(content).hexdigest() in process.stdout + process.stderr
    assert (harness.host.downloads / "年报 1+1.bin").read_bytes() == content
    assert harness.get_failure_reason(PLUGIN, "resolve", url=unlinked_url) == "not_found"
    assert harness.call_operation(PLUGIN, "resolve", url=unlinked_url)["certainty"] == "confirmed"


def test_a_playlist_is_saved_as_one_video(harness, site, reader, tmp_path):
    site.add_directory("/talk", write_hls(tmp_path))
    reader.load_html("<video src=/talk/index.m3u8 preload=none></video>")
    harness.host.run("call", "page", "resolve", f"url={site.url}/talk/index.m3u8", "download=true")
    assert probe_media(harness.host.downloads / "index.ts") == (["audio", "video"], SAMPLE_SECONDS)


def test_a_file_on_another_host_names_the_command_that_allows_it(harness, reader):
    reader.load_html("<a href=http://cdn.test/a.zip>Archive</a>")
    process = harness.host.run("call", "page", "resolve", "url=http://cdn.test/a.zip", check=False)
    assert process.returncode != 0
    assert "hostactors plugin sites builtin.page --add cdn.test" in process.stderr


def test_format_markdown_prints_all_chunks_as_one_document(harness, reader):
    paragraphs = [f"Paragraph {index}. " + "word " * 200 + "end" for index in range(80)]
    reader.load_html("".join(f"<p>{paragraph}" for paragraph in paragraphs))
    process = harness.host.run("call", "page", "text", "--format", "markdown")
    assert (process.stdout, process.stderr) == ("\n\n".join(paragraphs) + "\n", "")


def test_lazy_images_are_listed_and_rendered(reader, site):
    placeholder = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
    reader.load_html(
        f"<img src={placeholder} data-src=a.png><img src={placeholder} data-srcset='small.png "
        f"9w, b,1.png 800w'>"
        "<img src=placeholder.png data-original=c.png><img width=400><noscript><img src=d.png></noscript>"
        "<div style=height:20000px></div><img loading=lazy srcset='e.png 800w'><img loading=lazy src=f.png>"
        "<img src=g.png data-lazy=true><img src=h.png data-src={{item.url}}><img data-lazyload=i.png>"
    )
    expected = [f"{site.url}/{name}.png" for name in ("a", "b,1", "c", "d", "e", "f", "g", "h", "i")]
    assert [item["url"] for item in reader.read_data("media")["items"]] == expected
    assert re.findall(r"!\[\]\((.+?)\)", reader.read_markdown()) == expected


def test_urls_and_file_names_use_the_documents_encoding(harness, reader, site):
    site.add("/%B1%A8%B8%E6.txt", File(b"Report", "text/plain"))
    reader.load_html("<a href=/get?name=报告>Query</a> <a href=/%B1%A8%B8%E6.txt>Path</a>", encoding="gbk")
    query_link, path_link = reader.read_data("links")["items"]
    assert query_link["url"] == f"{site.url}/get?name=%B1%A8%B8%E6"
    harness.host.run("call", "page", "resolve", f"url={path_link['url']}", "download=true")
    assert (harness.host.downloads / "报告.txt").read_text() == "Report"


def test_an_embedded_document_is_named_and_saved(harness, reader, site):
    url = site.add("/embedded.pdf", File(b"%PDF-1.4", "application/pdf"))
    reader.load_html("<embed src=/embedded.pdf width=300 height=300>")
    assert reader.read_data("text")["unread"] == [f"embedded object {url}"]
    harness.host.run("call", "page", "resolve", f"url={url}", "download=true")
    assert (harness.host.downloads / "embedded.pdf").read_bytes() == b"%PDF-1.4"


def test_a_blob_link_is_listed_and_saved(harness, reader):
    reader.load_html(
        "<a id=link download=export.csv>Export</a>"
        "<script>link.href = URL.createObjectURL(new Blob(['a,b'], {type: 'text/csv'}))</script>"
    )
    [link] = reader.read_data("links")["items"]
    harness.host.run("call", "page", "resolve", f"url={link['url']}", "download=true")
    assert (harness.host.downloads / "export.csv").read_text() == "a,b"
    # The Capture Store requires `observe-response`, but the manifest's rule must match no traffic.
    [summary] = [item for item in harness.host.run_command("list_plugins") if item["pluginId"] == PLUGIN]
    assert not summary["page"]["observesTraffic"]
