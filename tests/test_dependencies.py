"""pyproject.toml declares exactly the distributions that the source imports."""

import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PACKAGES = {"hostactors", "hostactors_bridge", "hostactors_store"}


def test_declared_dependencies_equal_imported_distributions():
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    modules = {name for name in graph.modules if "." not in name} - PACKAGES - sys.stdlib_module_names
    modules.remove("mitmproxy")  # The proxy addon runs in mitmdump's own interpreter.
    distributions = packages_distributions()
    imported_distributions = {canonicalize_name(distributions[module][0]) for module in modules}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["wasm"]]
    assert {canonicalize_name(Requirement(text).name) for text in requirements} == imported_distributions


def test_import_linter_sees_lazy_imports():
    graph = grimp.build_graph("hostactors", cache_dir=None)
    assert graph.direct_import_exists(importer="hostactors.__main__", imported="hostactors.cli.local_runner")
