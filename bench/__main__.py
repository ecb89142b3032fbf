"""`python -m bench NAME [ARGS...]` runs the benchmark module or package `bench.NAME`."""

import ast
import runpy
import sys
from pathlib import Path

root = Path(__file__).parent
docstrings = {
    path.relative_to(root).parts[0].removesuffix(".py"): ast.get_docstring(ast.parse(source))
    for path in sorted([*root.glob("[a-z]*.py"), *root.glob("*/__main__.py")])
    if '__name__ == "__main__"' in (source := path.read_text())
}
name = sys.argv.pop(1) if len(sys.argv) > 1 else "calls"
if name not in docstrings:
    listing = "".join(f"\n  {name:<12}{text.splitlines()[0]}" for name, text in docstrings.items())
    sys.exit(f"Usage: ./dev bench [NAME] [ARGS...]\n{listing}")
runpy.run_module(f"bench.{name}", run_name="__main__", alter_sys=True)
