"""Tests that `text` returns Markdown that renders the same as the page under a CommonMark parser."""

import html
import random
from html.parser import HTMLParser

import pytest

from tests.builtin_plugins.page.reader import MARKDOWN_PARSER

PYTHON_BLOCK = "```python\nif ready:\n    start()\n```"
CASES = {
    "inline": ("<p>a<b> bold </b>word, <i></i>H<sup>2</sup><br>next", "a **bold** word, H^2  \nnext"),
    "escapes": (
        "<p>1. *not* [a](link) &lt;b&gt; a_b _c_<p># nor",
        r"1\. \*not\* \[a\](link) \<b> a_b \_c\_" "\n\n\\# nor",
    ),
    "fences": (
        "<p><code>a`b</code><pre class=language-md>```\n x</pre>",
        "`` a`b ``\n\n````md\n```\n x\n````",
    ),
    "quotation": ("<blockquote><p>a<blockquote>b</blockquote></blockquote>", "> a\n>\n> > b"),
    "list-blocks": ("<ol start=9><li>a<li><p>b<pre>c</pre></ol>", "9. a\n10. b\n\n    ```\n    c\n    ```"),
    "task-list": ("<ul><li><input type=checkbox checked>done</ul>", "- [x] done"),
    "local-links": (
        "<h2>Title<a href=#t>¶</a></h2><a href=#t>up</a> <a href=javascript:0>js</a>",
        "## Title\n\nup js",
    ),
    "block-link": (
        "<a href='//a.test/x(1)'><h3>Card</h3><p>More</p></a>",
        "### [Card](http://a.test/x%281%29)\n\nMore",
    ),
    "hidden": (
        "<p>a<span hidden>b</span><script>0</script><span style=visibility:hidden>c<b "
        "style=visibility:visible>d</b></span>"
        "<details><summary>Question</summary>Answer</details>",
        "a**d**\n\nQuestion\n\nAnswer",
    ),
    "cell-blocks": ("<table><tr><th>a|b<tr><td><p>1<p>2</table>", "| a\\|b |\n| --- |\n| 1<br>2 |"),
    "shadow-root": (
        "<div><template shadowrootmode=open><h2><slot></slot></h2><slot "
        "name=x>fallback</slot></template>outer</div>",
        "## outer\n\nfallback",
    ),
    "scripts": (
        "<p>10<sup>6</sup>, 250<sup><a href=#note>1</a></sup>, 101<sub>2</sub>, "
        "x<sup>2</sup>y, 1<sup>st</sup>, "
        "<del>20</del><ins>15</ins>, <span style=text-decoration:line-through>9</span> 8",
        "10^6, 250 \\[1\\], 101_2, x^(2)y, 1st, ~~20~~15, ~~9~~ 8",
    ),
    "controls": (
        "<p>Status: <input value=Paid readonly> <select><option>USD<option selected>EUR</select>"
        "<input type=password value=secret><input type=hidden value=token><input type=radio>"
        "<button>Pay</button></p><textarea>a\nb</textarea>",
        "Status: Paid EUR [ ] Pay\n\na  \nb",
    ),
    "margins": (
        "<p><span>20</span><span style=margin-left:4px>15</span>.<div style=display:flex>"
        "<i>1</i><u>2</u></div>",
        "20 15.\n\n*1* 2",
    ),
    "generated-content": (
        "<style>p::before{content:attr(data-currency)} p::after{content:'\\e001'} "
        "main{counter-reset:clause 3}"
        "h2::before{counter-increment:clause;content:counter(clause,upper-roman) '.'}</style>"
        "<h2>Fee</h2><p data-currency=€>5</p><h2><q>Term</q></h2>",
        "## IV. Fee\n\n€5\n\n## V. “Term”",
    ),
    "ruby": ("<p><ruby>漢<rp>(</rp><rt>kan</rt><rp>)</rp></ruby>字", "漢(kan)字"),
    "bidi": ("<p dir=rtl>שלום 12<p><bdo dir=rtl>cba</bdo>", "שלום 12\n\nabc"),
    "svg": ("<svg><text y=20>10</text><text y=40>20</text></svg>", "10 20"),
    "white-space": (
        "<div style='white-space:pre;font-family:monospace'>if a:\n    b()</div>"
        "<div style=white-space:pre-wrap>Order:\n2 bolts\n\nEnd</div>"
        "<code style=display:block;white-space:pre>a = 1\nb = 2</code><pre "
        "style=white-space:normal>c\nd</pre>",
        "```\nif a:\n    b()\n```\n\nOrder:  \n2 bolts\n\nEnd\n\n```\na = 1\nb = 2\n```\n\nc d",
    ),
    "inline-line-numbers": (
        "<pre class=language-python><span class=linenos>1</span>if ready:\n"
        "<span style=user-select:none>2</span>    start()\n<button>Copy</button></pre>",
        PYTHON_BLOCK,
    ),
    "gutter-cell": (
        "<div class=highlight-python><table><tr><td class=linenos><pre>1\n2</pre><td><pre>if "
        "ready:\n    start()</pre></table></div>",
        PYTHON_BLOCK,
    ),
    "line-rows": (
        "<table data-lang=python><tr><td class=line-number>1<td><code style=white-space:pre>if ready:</code>"
        "<tr><td class=line-number>2<td><code style=white-space:pre>    start()</code></table>",
        PYTHON_BLOCK,
    ),
    "indented-line-in-cell": (
        "<table><tr><th>Line<tr><td><code style=white-space:pre>    start()</code></table>",
        "| Line |\n| --- |\n| <pre><code>    start()</code></pre> |",
    ),
    "language-as-class": ("<pre class='code python'>if ready:\n    start()</pre>", PYTHON_BLOCK),
    "scripts-in-code": ("<pre>10<sup>6</sup> x<sub>1</sub></pre>", "```\n10^6 x_1\n```"),
    "tex-annotation": (
        "<math><semantics><mi>x</mi><annotation encoding=application/x-tex>x^2</annotation></math>",
        "$x^2$",
    ),
    "mathml": (
        "<p>Add <math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> to <math><msup><mn>10</mn><mn>3</mn></msup>"
        "<mo>+</mo><mroot><msub><mi>x</mi><mn>12</mn></msub><mn>3</mn></mroot></math>.",
        r"Add $\frac{1}{2}$ to $10^3+\sqrt[3]{x_{12}}$.",
    ),
    "mathjax-4": (
        "<mjx-container><mjx-math data-latex='10^3'><mjx-c>103</mjx-c></mjx-math></mjx-container>",
        "$10^3$",
    ),
    "wrapped-items": (
        "<ul><div><li>One<li>Two</div></ul><ul>Loose<li>Item</ul>",
        "- One\n- Two\n\nLoose\n\n- Item",
    ),
    "lettered-items": ("<ol type=a start=2><li>One<li>Two</ol>", "- b. One\n- c. Two"),
}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_html_is_converted_to_markdown(reader, source, expected):
    reader.load_html(f"<main>{source}</main>")
    assert reader.read_markdown() == expected


def test_a_player_is_rendered_as_a_link_to_its_source(reader, site):
    reader.load_html("<video preload=none><source src=clip.mp4></video><p><audio controls></audio>")
    assert reader.read_markdown() == f"[video]({site.url}/clip.mp4)\n\n\\[audio\\]"


def test_list_items_render_with_their_displayed_numbers(reader):
    reader.load_html(
        "<ol reversed><li>a<li>b</ol><ol><li value=7>c<li value=12>d<li>e</ol><ol><li>f<li><li>g</ol>"
    )
    numbers = []
    for token in MARKDOWN_PARSER.parse(reader.read_markdown()):
        if token.type == "ordered_list_open":
            item_number = token.attrs.get("start", 1)
        elif token.type == "list_item_open":
            numbers.append(item_number)
            item_number += 1
    assert numbers == [2, 1, 7, 12, 13, 1, 2, 3]


def test_code_in_a_cell_retains_its_indentation_and_language(reader):
    code = "for x in y:\n    print(*x)"
    reader.load_html(
        f"<table><tr><th>Example<tr><td><pre><code class=language-python>{code}</code></pre></table>"
    )
    rendered_html = MARKDOWN_PARSER.render(reader.read_markdown()).replace("<br>", "\n")
    assert f'<td><pre><code class="language-python">{code}</code></pre></td>' in rendered_html
    assert reader.read_grid() == [["Example"], [code]]


class FormatCollector(HTMLParser):
    """Collects each paragraph as a list of its visible characters with the formats that apply to them."""

    def __init__(self, source):
        super().__init__()
        self.paragraphs, self._open_tags = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        if tag == "p":
            self.paragraphs.append([])
        elif tag != "br":
            self._open_tags.append("del" if tag == "s" else tag)

    def handle_endtag(self, tag):
        if tag not in ("p", "br"):
            self._open_tags.pop()

    def handle_data(self, data):
        for character in "".join(data.split()):
            self.paragraphs[-1].append((character, frozenset(self._open_tags)))


def generate_inline_html(generator, tags):
    fragments = [
        "a",
        "b ",
        " c",
        "1.",
        "按",
        "「",
        "」",
        "(",
        ")",
        '"',
        "*",
        "_",
        "`",
        "~",
        "!",
        "#",
        "- ",
        "[",
        "\\",
        "<",
        "🎭",
    ]
    source = ""
    for _ in range(generator.randint(1, 4)):
        if tags and generator.random() < 0.5:
            tag = generator.choice(tags)
            attribute = " href=/next" if tag == "a" else ""
            content = generate_inline_html(generator, [other_tag for other_tag in tags if other_tag != tag])
            source += f"<{tag}{attribute}>{content}</{tag}>"
        else:
            source += html.escape(generator.choice(fragments)) + ("<br>z" if generator.random() < 0.1 else "")
    return source


def test_generated_inline_formatting_renders_like_its_source(reader):
    generator = random.Random(1)
    paragraphs = [
        "<strong><br>Heading<br></strong>Body",
        "<em>con</em><em>tinued</em> <strong>a</strong><strong>b</strong>",
        "按下<strong>「保存」</strong>按钮。",
        "<a href=/next>Title<br>Subtitle</a>",
        *(generate_inline_html(generator, ["strong", "em", "del", "code", "a"]) for _ in range(1000)),
    ]
    reader.load_html("".join(f"<p>{paragraph}</p>" for paragraph in paragraphs))
    blocks = reader.read_markdown(scope="page").split("\n\n")
    for source, block in zip(paragraphs, blocks, strict=True):
        expected = FormatCollector(f"<p>{source}</p>").paragraphs
        assert FormatCollector(MARKDOWN_PARSER.render(block)).paragraphs == expected, (source, block)
