"""Commands that report on and stop the host."""

import os

import trio

from hostactors import __version__
from hostactors.actors.access import AccessPolicy
from hostactors.actors.history import History
from hostactors.actors.page_directory import PageDirectory
from hostactors.commands.registry import Role, command
from hostactors.contract.views import View
from hostactors.util.data_directory import DataDirectory
from hostactors_store import Store


class Status(View, frozen=True):
    version: str
    pid: int
    url: str
    home: str
    started_at: int
    plugins: int
    pages: int
    queued: int
    running: int
    #: Database commits and fsyncs since the host started.
    commits: int
    syncs: int
    #: The error of the latest database write, if it failed.
    storage_fault: str = ""


@command(Role.AUTOMATION, "reads")
async def get_status(
    access: AccessPolicy,
    data_directory: DataDirectory,
    history: History,
    pages: PageDirectory,
    started_at: int,
    store: Store,
    url: str,
) -> Status:
    """Get the host's address, data directory and load."""
    states = [actor.record.state for actor in history.active.values()]
    return Status(
        version=__version__,
        pid=os.getpid(),
        url=url,
        home=data_directory.location,
        started_at=started_at,
        plugins=len(access.catalogue.plugins),
        pages=sum(page.connected for page in pages.list_pages()),
        queued=states.count("queued"),
        running=states.count("running"),
        commits=store.statistics.commit_count,
        syncs=store.statistics.sync_count,
        storage_fault=store.statistics.fault or "",
    )


@command(Role.ADMIN, "destroys")
async def stop_host(stop_requested: trio.Event) -> None:
    """Interrupt running calls, close the browser that the host launched, and exit."""
    stop_requested.set()
