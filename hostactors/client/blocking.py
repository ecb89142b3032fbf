"""The synchronous client."""

import functools
import os
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Self

import httpx2

from hostactors.client.asynchronous import HTTP_OPTIONS, AsyncClient


class _BlockingAsyncClient(AsyncClient):
    """An `AsyncClient` with blocking I/O, so that its coroutines finish without suspending."""

    def __init__(self, home: str | os.PathLike[str] | None, *, start: bool) -> None:
        super().__init__(home, start=start)
        self.blocking_http = httpx2.Client(**HTTP_OPTIONS)

    async def _post_request(self, url: str, token: str, body: bytes) -> bytes:
        return self.blocking_http.post(
            url, content=body, headers={"Authorization": f"Bearer {token}"}
        ).content

    async def _find_host(self) -> dict[str, Any]:
        return self._read_session()


def make_blocking[**P, T](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Return a synchronous method that runs `method` on `self._async_delegate`."""

    @functools.wraps(method)
    def run_blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            method(self._async_delegate, *args, **kwargs).send(None)
        except StopIteration as stop:
            result: T = stop.value
            return result
        raise AssertionError("the blocking client never suspends")

    return run_blocking


class Client:
    """The synchronous version of `AsyncClient`, with the same arguments, results and exceptions."""

    def __init__(self, home: str | os.PathLike[str] | None = None, *, start: bool = True) -> None:
        self._async_delegate = _BlockingAsyncClient(home, start=start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the HTTP connections. The host keeps running."""
        self._async_delegate.blocking_http.close()

    command = make_blocking(AsyncClient.command)
    operations = make_blocking(AsyncClient.operations)
    pages = make_blocking(AsyncClient.pages)
    call = make_blocking(AsyncClient.call)
    batch = make_blocking(AsyncClient.batch)
    get = make_blocking(AsyncClient.get)
    wait = make_blocking(AsyncClient.wait)
    cancel = make_blocking(AsyncClient.cancel)
    history = make_blocking(AsyncClient.history)
