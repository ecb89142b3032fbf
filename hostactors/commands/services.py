"""The services of a running host, from which each command handler receives those that it names."""

import trio
from msgspec import Struct

from hostactors.actors.access import AccessPolicy
from hostactors.actors.changes import ChangeNotifier
from hostactors.actors.history import History
from hostactors.actors.page_directory import PageDirectory
from hostactors.actors.page_registry import PageRegistry
from hostactors.actors.scheduler import SchedulerActor
from hostactors.actors.service import ExecutionService
from hostactors.auth.credentials import Credentials
from hostactors.browsers import Routes
from hostactors.downloads.service import ResourceService
from hostactors.installations.registry import InstallationRegistry
from hostactors.installer.installer import Installer
from hostactors.limits.calls import CallLimits
from hostactors.media_jobs.manager import JobManager
from hostactors.page_plugins.manager import PagePluginManager
from hostactors.session_plugins.bots import BotRegistry
from hostactors.session_plugins.login import LoginManager
from hostactors.session_plugins.sessions import SessionManager
from hostactors.util.data_directory import DataDirectory
from hostactors_store import Store


class Services(Struct, frozen=True, kw_only=True):
    history: History
    access: AccessPolicy
    installations: InstallationRegistry
    installer: Installer
    plugins: PagePluginManager
    resource_service: ResourceService
    executions: ExecutionService
    scheduler: SchedulerActor
    pages: PageDirectory
    page_registry: PageRegistry
    routes: Routes
    bots: BotRegistry
    sessions: SessionManager
    logins: LoginManager
    jobs: JobManager
    data_directory: DataDirectory
    store: Store
    url: str
    limits: CallLimits
    changes: ChangeNotifier
    credentials: Credentials
    started_at: int
    stop_requested: trio.Event
