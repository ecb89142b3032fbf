"""Serves HTML to the tab and reads it back through `builtin.page`."""

from markdown_it import MarkdownIt

from tests.support.file_server import File

PLUGIN = "builtin.page"
MARKDOWN_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class PageReader:
    def __init__(self, harness, site):
        self._harness = harness
        self._site = site

    def load_html(self, body, *, path="/page.html", encoding="utf-8"):
        html = f"<!doctype html><meta charset={encoding}><title>A page</title>{body}"
        self._harness.load_url(self._site.add(path, File(html.encode(encoding), "text/html")), PLUGIN)

    def read_data(self, operation_id, **options):
        return self._harness.read_data(PLUGIN, operation_id, **options)

    def read_markdown(self, **options):
        return "".join(chunk["text"] for chunk in self._harness.read_chunks(PLUGIN, "text", **options))

    def read_grid(self, **options):
        """Return a table's column names followed by its rows."""
        chunks = self._harness.read_chunks(PLUGIN, "table", limit=100, **options)
        return [chunks[0]["columns"], *(row for chunk in chunks for row in chunk["rows"])]
