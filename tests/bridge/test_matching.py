import fnmatch
import json
import random
from pathlib import Path

import pytest
import quickjs

import hostactors_bridge
from hostactors_bridge.link import UrlRule
from hostactors_bridge.matching import ParsedUrl, get_origin, matches_pattern, select_scripts
from tests.support.bridge import make_script


def test_python_and_javascript_matchers_agree_with_fnmatch():
    generator = random.Random(7)

    def generate_text(alphabet):
        return "".join(generator.choices(alphabet, k=generator.randrange(7)))

    cases = [(generate_text("aB.**"), generate_text("Ab.")) for _ in range(5000)]
    expected = [fnmatch.fnmatchcase(value.lower(), pattern.lower()) for pattern, value in cases]
    assert 200 < sum(expected) < 4800
    assert [matches_pattern(*case) for case in cases] == expected

    source = (Path(hostactors_bridge.__file__).parent / "page/matching.js").read_text().replace("export ", "")
    program = f"{source}; JSON.stringify({json.dumps(cases)}.map((each) => matchesPattern(...each)))"
    assert json.loads(quickjs.Context().eval(program)) == expected


def test_asterisk_is_the_only_wildcard_and_does_not_backtrack():
    assert matches_pattern("a?[b].(c)+", "A?[B].(C)+") and not matches_pattern("a?c", "abc")
    assert matches_pattern("*.a.com", "x.y.a.com") and not matches_pattern("*.a.com", "a.com")
    assert not matches_pattern("*a" * 500 + "*b*", "a" * 100_000)


def test_parsed_url_omits_the_port_and_query_and_decodes_the_path():
    address = ParsedUrl.parse("https://user@Site.test:8443/a%20b?q=1")
    assert address.matches_rule(UrlRule("site.test", "/a b", "*:8443/*?q=1"))
    assert not address.matches_rule(UrlRule("site.test:8443"))
    assert get_origin("https://user@site.test:8443/a") == "https://site.test:8443"


@pytest.mark.parametrize(
    "url", ["about:blank", "file:///site.test", "blob:https://site.test/1", "http://[", ""]
)
def test_no_script_runs_outside_http(url):
    assert select_scripts([make_script(host="*")], url, top=True) == []
