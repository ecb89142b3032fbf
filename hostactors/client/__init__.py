"""A typed client of the host's HTTP API: the synchronous `Client`, and `AsyncClient` for asyncio and trio.

Both locate the host through its data directory, and start it if it is not running.
"""

from hostactors.client.asynchronous import AsyncClient
from hostactors.client.blocking import Client
from hostactors.client.errors import CallFailedError, OutcomeUnknownError
from hostactors.client.sessions import AsyncToolSession, ToolSession
from hostactors.contract.tools import ToolOutcome
from hostactors.contract.views import Batch, HistoryPage, OperationInfo, PageSession
from hostactors.util.errors import RefusedError
from hostactors_store.records import Execution

__all__ = [
    "AsyncClient",
    "AsyncToolSession",
    "Batch",
    "CallFailedError",
    "Client",
    "Execution",
    "HistoryPage",
    "OperationInfo",
    "OutcomeUnknownError",
    "PageSession",
    "RefusedError",
    "ToolOutcome",
    "ToolSession",
]
