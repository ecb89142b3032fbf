"""Converts other tools' adapters into page plugins, without modifying their code.

Each format has a Python module that generates the manifest, and a JavaScript *shim* that runs in the page and
serves the adapter's functions as operations. `results.js` paginates results that exceed a reply's limits.
"""

from pathlib import Path

from hostactors.contract.plugins.package import Package
from hostactors.page_plugins.importers import bb_sites, opentabs


def convert_adapters(directory: Path) -> list[Package]:
    """Return one package for each site in `directory`, or none if its format is not recognized."""
    return opentabs.convert_plugin(directory) or bb_sites.convert_adapters(directory)
