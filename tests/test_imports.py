"""Checks that `bench` imports only `tests.support`, and that `tests` never imports `bench`."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def find_imports(directory, package):
    """Return the dotted names in `package` that the Python files under `directory` import."""
    names = set()
    for path in (ROOT / directory).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return {name for name in names if name.partition(".")[0] == package}


def test_tests_do_not_import_benchmarks():
    assert find_imports("tests", "bench") == set()


def test_benchmarks_and_test_support_import_no_other_test_package():
    for directory in ("bench", "tests/support"):
        assert {name.split(".")[1] for name in find_imports(directory, "tests")} == {"support"}
