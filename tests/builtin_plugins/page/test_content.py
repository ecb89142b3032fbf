"""Tests content selection, including missing, late-loading and unreadable content."""

import pytest

from tests.builtin_plugins.page.reader import PLUGIN
from tests.support.file_server import File

PROSE = ("Close the inlet valve before you remove the filter housing. " * 20).strip()
ARTICLE_METADATA = "<meta property=og:type content=article>"
TEASER = "Our gardening editor explains which of these ten bulbs to plant before the first frost."
LINKS = "<a href=/bulbs>Ten bulbs to plant before the first frost</a> <a href=/roses>Pruning roses</a>"
DIALOG = "<div role=dialog aria-modal=true><p>Allow cookies?</p></div>"
CASES = {
    "unmarked": (f"<div><a href=/>Home</a></div><div><p>{PROSE}</div><div>© Us</div>", PROSE),
    "main": (f"<p>Outside<main><div>A warning</div><div>{PROSE}</div></main>", f"A warning\n\n{PROSE}"),
    "behind-dialog": (f"<div aria-hidden=true><p>Text</div>{DIALOG}", "Text"),
    "behind-dialog-in-main": (f"<main><div aria-hidden=true><p>Text</div>{DIALOG}</main>", "Text"),
    "only-a-dialog": (DIALOG, "Allow cookies?"),
    "dialog-with-data": (
        "<main>Orders</main><dialog open><p>Order 7 is paid</dialog><dialog>Closed</dialog>",
        "Orders\n\nOrder 7 is paid",
    ),
    "header-with-title-and-lead": (
        f"<header><nav><p>Menu</nav><h1>Title</h1><p>Lead</header><main><p>{PROSE}</main>",
        f"# Title\n\nLead\n\n{PROSE}",
    ),
    "header-with-site-name": (
        "<header><h1><a href=/>Acme</a></h1><p>Slogan</header><main>Text</main>",
        "Text",
    ),
    "article-body": (
        "<h1>Title</h1><div itemprop=articleBody><p>Text</div><div class=related><p>Gardens</div>"
        "<div id=comments><p>Thanks</div>",
        "# Title\n\nText",
    ),
    "article-metadata": (
        f"{ARTICLE_METADATA}<main><div><p>{PROSE}</p><div class=shareButtons>Share</div></div>"
        f"<div class=comment-list><p>{PROSE} {PROSE}</div></main>",
        PROSE,
    ),
    "thread": (f"<article>{PROSE}</article><article>Reply</article>", f"{PROSE}\n\nReply"),
    "issue": (f"<div><p>{PROSE}</div><div id=comments><p>+1</div>", f"{PROSE}\n\n+1"),
    "thread-with-article-metadata": (
        f"{ARTICLE_METADATA}<div class=comment>{PROSE}</div><div class=comment>Reply</div>",
        f"{PROSE}\n\nReply",
    ),
    "posts-with-article-metadata": (
        f"{ARTICLE_METADATA}<div class='post odd'>{PROSE}</div><div class='post even'>Reply</div>",
        f"{PROSE}\n\nReply",
    ),
    "result-list": (f"<div class=hentry>{PROSE}</div><div class=hentry>Second</div>", f"{PROSE}\n\nSecond"),
    "code-beside-prose": (
        f"{ARTICLE_METADATA}<div><p>{PROSE}</div><div><pre>run</pre></div>",
        f"{PROSE}\n\n```\nrun\n```",
    ),
    "divided-body": (
        f"{ARTICLE_METADATA}<div><div class=part><p>{PROSE}</div><div class=part><p>{TEASER}</div></div>"
        f"<div>{f'<div class=card><p>{TEASER}</div>' * 6}</div>",
        f"{PROSE}\n\n{TEASER}",
    ),
    "opening-outside-body": (
        f"{ARTICLE_METADATA}<div><p>{TEASER}</p><div class=rest><p>{PROSE}</div></div>",
        f"{TEASER}\n\n{PROSE}",
    ),
    "list-beside-body": (
        f"{ARTICLE_METADATA}<ul><li>Wrench</ul><div class=steps><p>{PROSE}</div>",
        f"- Wrench\n\n{PROSE}",
    ),
    "links-in-body": (f"{ARTICLE_METADATA}<div><p>{PROSE}</p><div>{LINKS}</div></div>", PROSE),
    "undeclared-article": (
        f"<main><article><h1>Title</h1><p>{PROSE}</article><div><p>{TEASER}</div></main>",
        f"# Title\n\n{PROSE}",
    ),
    "issue-in-article-element": (
        f"<main><article><h1>Title</h1><p>{PROSE}</article><div class=comment>+1</div></main>",
        f"# Title\n\n{PROSE}\n\n+1",
    ),
    "thread-of-wrapped-articles": (
        f"<main><div><article><h1>Title</h1><p>{PROSE}</article></div>"
        "<div><article>Reply</article></div></main>",
        f"# Title\n\n{PROSE}\n\nReply",
    ),
    "menu-without-landmark": (f"<div class=site-menu>{LINKS}</div><div>Closed today</div>", "Closed today"),
    "hidden-root": ("<style>html{display:none}</style><p>Text", "Text"),
    "invisible-body": ("<style>body{visibility:hidden}</style><p>Text", "Text"),
    "empty": ("", ""),
}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_the_main_content_is_selected(reader, source, expected):
    reader.load_html(source)
    assert reader.read_markdown() == expected


def test_a_forum_thread_with_article_metadata_retains_its_replies(reader):
    reader.load_html(
        f"{ARTICLE_METADATA}<h1>Title</h1><div class=question><p>{PROSE}</div>"
        f"<div id=comments><div><p>{TEASER}</div><div><p>Thanks</div></div>",
        path="/threads/7",
    )
    assert reader.read_markdown() == f"# Title\n\n{PROSE}\n\n{TEASER}\n\nThanks"


@pytest.mark.parametrize("metadata", ["", ARTICLE_METADATA], ids=["undeclared", "article-metadata"])
def test_a_result_list_retains_results_that_are_only_links(reader, site, metadata):
    summaries = [TEASER] * 5 + [""]
    title = "Ten bulbs to plant before the first frost arrives"
    results = "".join(
        f"<div class=result><h2><a href=/{index}>{title}</a></h2><p>{summary}</div>"
        for index, summary in enumerate(summaries)
    )
    reader.load_html(f"{metadata}<div>{results}</div>")
    expected = [f"## [{title}]({site.url}/{index})\n\n{summary}" for index, summary in enumerate(summaries)]
    assert reader.read_markdown() == "\n\n".join(expected).strip()


def test_a_same_origin_frame_is_read_with_its_own_base_url(reader, site):
    site.add(
        "/docs/frame.html",
        File(b"<h1>Title</h1><a href=next>Next</a><table><tr><th>a<tr><td>1</table>", "text/html"),
    )
    reader.load_html("<nav><a href=/>Home</a></nav><iframe src=/docs/frame.html></iframe>")
    assert reader.read_markdown() == f"# Title\n\n[Next]({site.url}/docs/next)\n\n| a |\n| --- |\n| 1 |"
    assert reader.read_markdown(selector="h1") == "# Title"
    assert reader.read_grid() == [["a"], ["1"]]


def test_unreadable_content_is_named(harness, reader, site):
    url = site.add("/other.html", File(b"Text", "text/html")).replace("127.0.0.1", "other.test")
    reader.load_html(
        f"<main><iframe src={url}></iframe><canvas></canvas><x-card></x-card></main><script>"
        "customElements.define('x-card', class extends HTMLElement {"
        "  connectedCallback() { this.attachShadow({mode: 'closed'}).innerHTML = 'Closed "
        "content' } })</script>"
    )
    data = reader.read_data("text")
    assert data["unread"] == [f"frame {url}", "canvas", "closed shadow root"]
    assert data["text"].startswith(f"[Not read: frame]({url})")
    assert reader.read_data("links")["unread"] == data["unread"]
    assert url in harness.host.run("call", "page", "text", "--format", "markdown").stderr


def test_a_call_waits_for_an_application_to_replace_its_splash_screen(reader):
    # The getter runs during the first capture, so the content always arrives after the call has started.
    reader.load_html(
        "<div id=app><h1>Acme</h1><p>Loading…</p><input></div>"
        "<script>Object.defineProperty(document.querySelector('input'), 'value', {"
        "get() { setTimeout(() => (app.textContent = 'Ready')); return '' } })</script>"
    )
    assert reader.read_markdown() == "Ready"


def test_a_call_fails_if_an_application_never_renders(harness, reader):
    reader.load_html("<nav>Menu</nav><div class=splash>Acme</div><script>0</script>")
    process = harness.host.run("call", "page", "text", check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert "displayed no content within 10 s" in process.stderr


def test_a_call_fails_if_a_hidden_tab_renders_only_in_an_animation_frame(harness, reader):
    reader.load_html("<div id=app></div><script>0</script>")
    foreground_tab = harness.browser.open_tab("about:blank")
    try:
        harness.tab.wait_for("document.hidden")
        harness.tab.evaluate_js("requestAnimationFrame(() => (app.textContent = 'Drawn'))")
        process = harness.host.run("call", "page", "text", check=False)
    finally:
        foreground_tab.close()
        harness.tab.call_command("Page.bringToFront")
    assert (process.returncode, process.stdout) == (1, "")
    assert "The tab is hidden" in process.stderr
    harness.tab.wait_for("app.textContent")
    assert reader.read_markdown() == "Drawn"


@pytest.mark.parametrize(
    "script",
    [
        "function Text() {} function Map() {} var URL = '/api/', navigation = [], getComputedStyle = 0",
        "class Set {} const JSON = {}, Element = 1",
        "Array.from = () => []; Array.prototype.toJSON = String.prototype.toJSON = () => 'x';"
        "Array.prototype.findLastIndex = Array.prototype.flatMap = String.prototype.replaceAll = () => 0",
    ],
)
def test_a_sites_globals_do_not_affect_the_result(harness, reader, site, script):
    reader.load_html(
        f"<script>{script}</script><p>Hello <a href=/x>link</a><table><tr><th>a<tr><td>1</table>"
    )
    site_function = harness.tab.evaluate_js("`${Array.from}`")
    assert reader.read_markdown() == f"Hello [link]({site.url}/x)\n\n| a |\n| --- |\n| 1 |"
    assert reader.read_grid() == [["a"], ["1"]]
    assert harness.read_data(PLUGIN, "resolve", url="/x")["url"] == f"{site.url}/x"
    assert harness.tab.evaluate_js("`${Array.from}`") == site_function
