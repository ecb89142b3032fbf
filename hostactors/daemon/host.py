"""The composition root: constructs the host's services, and starts and stops them in order."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import trio

from hostactors.actors.access import AccessPolicy
from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.history import History
from hostactors.actors.page_directory import PageDirectory
from hostactors.actors.page_registry import PageRegistry
from hostactors.actors.scheduler import SchedulerActor
from hostactors.actors.service import ExecutionService
from hostactors.auth.credentials import Credentials, load_or_create_secret
from hostactors.auth.vault import Vault
from hostactors.browsers import RouteOptions, Routes
from hostactors.builtin_plugins.page_plugins import list_builtin_page_plugins
from hostactors.builtin_plugins.session_plugins import handle_job, list_builtin_session_plugins
from hostactors.commands.services import Services
from hostactors.contract.plugins.catalogue import Catalogue
from hostactors.daemon.page_messages import HookPagePort, PageMessageHandler
from hostactors.downloads.service import ResourceService
from hostactors.installations.kinds import KindHandler
from hostactors.installations.registry import InstallationRegistry
from hostactors.installer.installer import Installer
from hostactors.limits.calls import CALL_LIMITS
from hostactors.media_jobs.manager import JobManager
from hostactors.page_plugins.hooks.runner import HookRunner
from hostactors.page_plugins.manager import PagePluginManager
from hostactors.page_plugins.syntax import check_syntax
from hostactors.page_plugins.traffic import TrafficObserver
from hostactors.resources.captures import CaptureStore
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.kind import SessionKind
from hostactors.session_plugins.login import LoginManager
from hostactors.session_plugins.sessions import SessionManager
from hostactors.util import clock
from hostactors.util.data_directory import DataDirectory
from hostactors.util.supervisor import supervise
from hostactors_store import Store
from hostactors_store.plugins import load_installations


async def create_services(
    data_directory: DataDirectory, store: Store, options: RouteOptions, url: str
) -> Services:
    """Construct each service after those that it depends on, and load its stored state."""

    def is_automated(plugin_id: str, tool: str) -> bool:
        return access.is_visible_to("automation", plugin_id, tool, "automation")

    def apply_catalogue(catalogue: Catalogue) -> None:
        executions.set_catalogue(catalogue)
        page_registry.end_outdated_sessions()
        routes.on_scripts_changed()

    root, limits, changes = data_directory.path, CALL_LIMITS, ChangeNotifier()
    vault = Vault(root)
    pages = PageDirectory()
    builtins = {
        builtin.make_installation().id: builtin for builtin in list_builtin_session_plugins(lambda: jobs)
    }
    installations = InstallationRegistry(
        root / "plugins",
        await store.read(load_installations),
        [*list_builtin_page_plugins(), *(builtin.make_installation() for builtin in builtins.values())],
    )
    captures = CaptureStore(root / "library" / "captures")
    hooks = HookRunner(pages=HookPagePort(pages), captures=captures)
    plugins = await PagePluginManager.load(store, vault, installations, changes, hooks)
    history = await History.load(store, changes, limits, clock.now_ms, plugins.journal.add_entry)
    access = await AccessPolicy.load(store, plugins.catalogue)
    resource_service = await ResourceService.load(
        store, vault, root / "library", changes, plugins, history, captures, pages.find_link
    )

    fingerprint_key = load_or_create_secret(data_directory.fingerprint_key_file).encode()
    messages = PageMessageHandler(hooks, resource_service)
    scheduler = SchedulerActor(pages, access, changes, limits, clock.now_ms)
    executions = ExecutionService(history, access, scheduler, messages, changes, limits, fingerprint_key)
    page_registry = PageRegistry(access, scheduler, messages, limits)
    observer = TrafficObserver(lambda: plugins.catalogue, hooks, resource_service)
    routes = await Routes.load(store, root, changes, page_registry, observer, options, url)
    plugins.subscribe(apply_catalogue)

    bots = await BotRegistry.load(store, vault, changes, installations, builtins)
    kinds: list[KindHandler] = [plugins, SessionKind(bots, installations)]
    installer = Installer(store, installations, kinds, [access], changes, partial(check_syntax, hooks))
    sessions = SessionManager(bots, executions)
    logins = LoginManager(bots)
    jobs = await JobManager.load(store, root / "jobs", changes, bots, is_automated, handle_job)
    return Services(
        history=history,
        access=access,
        installations=installations,
        installer=installer,
        plugins=plugins,
        resource_service=resource_service,
        executions=executions,
        scheduler=scheduler,
        pages=pages,
        page_registry=page_registry,
        routes=routes,
        bots=bots,
        sessions=sessions,
        logins=logins,
        jobs=jobs,
        data_directory=data_directory,
        store=store,
        url=url,
        limits=limits,
        changes=changes,
        credentials=Credentials(data_directory),
        started_at=clock.now_ms(),
        stop_requested=trio.Event(),
    )


@asynccontextmanager
async def run_services(services: Services) -> AsyncIterator[None]:
    """Run the services' tasks. Each may use those started before it, so they stop in reverse order."""
    async with AsyncExitStack() as stack:
        for task in (
            services.history.retention.run,
            services.resource_service.run,
            services.plugins.hooks.run,
            services.bots.run,
            services.jobs.run,
            services.scheduler.run,
            services.executions.run,
            services.page_registry.run,
            services.sessions.run,
            services.logins.run,
            services.routes.run,
        ):
            nursery = await stack.enter_async_context(trio.open_nursery())
            stack.callback(nursery.cancel_scope.cancel)
            nursery.start_soon(partial(supervise, task.__qualname__, task, restart=True))
            await trio.lowlevel.checkpoint()  # Let the task start before it receives a request.
        yield
