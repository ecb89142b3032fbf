import re
from pathlib import Path

import hostactors
from tests.contract.diagram import DOCUMENT, draw_diagram


def test_the_documented_diagram_is_the_state_machines_table():
    assert draw_diagram() in DOCUMENT.read_text(), "run `python -m tests.contract.diagram`"


def test_every_code_that_the_actors_return_is_documented():
    package = Path(hostactors.__file__).parent
    source = "".join(
        path.read_text() for name in ("actors", "contract") for path in (package / name).glob("*.py")
    )
    codes = set(re.findall(r'(?:RefusedError\(\s*|_end_execution\(\s*state, "\w+", )"(\w+)"', source))
    assert len(codes) > 20
    assert {code for code in codes if f"`{code}`" not in DOCUMENT.read_text()} == set()
