"""Runs a fixture against a plugin, in a temporary host without a browser."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from hostactors.authoring.fixtures import PageFixture, SessionFixture, read_fixture
from hostactors.authoring.lint import read_single_package
from hostactors.authoring.replay_page import PageReplay
from hostactors.authoring.replay_session import replay_calls
from hostactors.browsers import RouteOptions
from hostactors.contract.schema import FieldError
from hostactors.daemon.host import create_services, run_services
from hostactors.util.data_directory import DataDirectory
from hostactors.util.errors import RefusedError
from hostactors_store import Store

_PLACEHOLDER_URL = "http://127.0.0.1:0"


async def replay_fixture(directory: Path, file: Path, print_output: Callable[[str], None]) -> None:
    """Replay the fixture `file` against the plugin in `directory`. Raise `RefusedError` on a mismatch.

    `print_output` receives the plugin's logs and exceptions.
    """
    package, error_message = await read_single_package(directory), None
    fixture = (
        read_fixture(file, PageFixture) if package.kind == "page" else read_fixture(file, SessionFixture)
    )
    with tempfile.TemporaryDirectory(prefix="hostactors-") as temporary_directory:
        async with Store.open(None) as store:
            services = await create_services(
                DataDirectory(temporary_directory), store, RouteOptions(), _PLACEHOLDER_URL
            )
            async with run_services(services):
                try:
                    if isinstance(fixture, PageFixture):
                        await PageReplay(services, package, fixture).run(print_output)
                    else:
                        await replay_calls(services, directory, fixture, print_output)
                except (FieldError, RefusedError) as error:
                    error_message = str(error)  # Raising here would wrap it in an exception group.
    if error_message is not None:
        raise RefusedError("fixture_failed", f"{file.name}: {error_message}")
