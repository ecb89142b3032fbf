"""The host process: its data directory lock, log, listeners and signal handling."""

import errno
import fcntl
import logging
import logging.handlers
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import trio

from hostactors.auth.vault import Vault
from hostactors.browsers import RouteOptions
from hostactors.commands.services import Services
from hostactors.contract.redaction import RedactingFormatter
from hostactors.daemon.host import create_services, run_services
from hostactors.daemon.ipc_server import Handshake, ShellRunner, serve_clients
from hostactors.daemon.secret_migration import migrate_secrets
from hostactors.limits import MIB
from hostactors.util import gc_tuning
from hostactors.util.data_directory import DataDirectory, write_private_file
from hostactors.util.errors import RefusedError, unwrap_exception_group
from hostactors_bridge.server.listener import import_on_first_connection
from hostactors_store import StorageUnavailableError, Store, UnusableDatabaseError, settings

log = logging.getLogger(__name__)

_LOG_BYTES_MAX = 2 * MIB
_LOG_BACKUP_COUNT = 3
_FILE_DESCRIPTOR_LIMIT = 10_240
#: Time for waiting callers to receive the outcome of their interrupted calls.
_SHUTDOWN_GRACE_SECONDS = 0.1
_DIRECTORY_CHECK_INTERVAL_SECONDS = 0.5


def run_host(
    data_directory: DataDirectory,
    options: RouteOptions,
    port: int | None,
    run_shell: ShellRunner,
    on_ready: Callable[[Services], None],
) -> None:
    """Run until `stop` or a signal. Raise `RefusedError` if the host cannot start."""
    try:
        data_directory.create()
        _acquire_lock(data_directory)
        _configure_logging(data_directory)
    except OSError as error:
        message = f"Cannot use {data_directory.location}: {error.strerror}."
        next_step = "Set HOSTACTORS_HOME to a writable directory."
        raise RefusedError("storage_unavailable", f"{message} {next_step}") from None
    _raise_descriptor_limit()
    try:
        trio.run(_serve_until_stopped, data_directory, options, port, run_shell, on_ready)
    except* (RefusedError, UnusableDatabaseError, StorageUnavailableError, OSError) as errors:
        raise _convert_startup_error(unwrap_exception_group(errors), data_directory) from None


async def _serve_until_stopped(
    data_directory: DataDirectory,
    options: RouteOptions,
    port: int | None,
    run_shell: ShellRunner,
    on_ready: Callable[[Services], None],
) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with Store.open(
            Path(data_directory.database_file), partial(migrate_secrets, Vault(data_directory.path))
        ) as store:
            file_ids = _get_file_ids(data_directory)
            http_socket = await _open_http_socket(store, port)
            services = await create_services(
                data_directory, store, options, f"http://127.0.0.1:{http_socket.getsockname()[1]}"
            )
            (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
            handshake = Handshake()

            async def stop_on_signal() -> None:
                async for _ in signals:
                    services.stop_requested.set()

            async with run_services(services), trio.open_nursery() as nursery:
                nursery.start_soon(stop_on_signal)
                nursery.start_soon(_stop_when_files_change, services, file_ids)
                nursery.start_soon(_serve_http_on_first_connection, services, http_socket)
                nursery.start_soon(serve_clients, services, listener, handshake, run_shell)
                _write_session_file(services, listener.socket.getsockname()[1], handshake)
                with gc_tuning.tune_garbage_collector():
                    log.info("listening on %s", services.url)
                    on_ready(services)
                    await services.stop_requested.wait()
                log.info("stopping")
                with suppress(OSError):
                    # If the directory was deleted, this path may belong to a newer host.
                    if (
                        _get_file_ids(data_directory)[data_directory.lock_file]
                        == file_ids[data_directory.lock_file]
                    ):
                        os.unlink(data_directory.session_file)
                await services.executions.stop()
                await trio.sleep(_SHUTDOWN_GRACE_SECONDS)
                nursery.cancel_scope.cancel()


def _get_file_ids(data_directory: DataDirectory) -> dict[str, tuple[int, int] | None]:
    """Return the device and inode of the lock file and the database by path, or None for a missing file."""
    file_ids: dict[str, tuple[int, int] | None] = dict.fromkeys(
        (data_directory.lock_file, data_directory.database_file)
    )
    for path in file_ids:
        with suppress(OSError):
            status = os.stat(path)
            file_ids[path] = status.st_dev, status.st_ino
    return file_ids


async def _stop_when_files_change(services: Services, file_ids: dict[str, tuple[int, int] | None]) -> None:
    """Stop the host once its lock file or database is deleted, moved or replaced."""
    while _get_file_ids(services.data_directory) == file_ids:  # noqa: ASYNC110 (no portable notification exists)
        await trio.sleep(_DIRECTORY_CHECK_INTERVAL_SECONDS)
    log.error("the lock file or database in %s was deleted or replaced", services.data_directory.location)
    services.stop_requested.set()


async def _serve_http_on_first_connection(services: Services, listener: socket.socket) -> None:
    with listener:
        http = await import_on_first_connection(listener, "hostactors.web.app")
        await http.serve_http(services, listener)


def _raise_descriptor_limit() -> None:
    """Raise the soft file descriptor limit, which can be 256. Each WebSocket page needs a descriptor."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = (
        _FILE_DESCRIPTOR_LIMIT
        if hard_limit == resource.RLIM_INFINITY
        else min(hard_limit, _FILE_DESCRIPTOR_LIMIT)
    )
    if 0 <= soft_limit < limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))


def _acquire_lock(data_directory: DataDirectory) -> None:
    """Lock the data directory. The descriptor is never closed, so a free lock means the process exited."""
    descriptor = os.open(data_directory.lock_file, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        message = (
            f"A host is already running in {data_directory.location}. "
            "See `hostactors status`, or run `hostactors stop`."
        )
        raise RefusedError("already_running", message) from None
    with suppress(OSError):  # A host must start on a full disk.
        os.ftruncate(descriptor, 0)
        os.write(descriptor, str(os.getpid()).encode())


async def _open_http_socket(store: Store, port: int | None) -> socket.socket:
    """Bind `port`, or else the previous run's port if it is free, so that saved URLs keep working."""
    previous_port = await store.read(lambda db: settings.load_setting(db, "port", int))
    try:
        listener = socket.create_server(("127.0.0.1", (previous_port or 0) if port is None else port))
    except OSError as error:
        if port is not None:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
            message = (
                f"Cannot listen on port {port}: {cause}. Choose another with `hostactors serve --port N`."
            )
            raise RefusedError("port_unavailable", message) from None
        log.warning("port %s is in use, so the URL changes", previous_port)
        listener = socket.create_server(("127.0.0.1", 0))
    if (bound_port := listener.getsockname()[1]) != previous_port:
        await store.write(lambda db: settings.save_setting(db, "port", bound_port))
    return listener


def _write_session_file(services: Services, stream_port: int, handshake: Handshake) -> None:
    session = {"url": services.url, "token": services.credentials.automation_token, "pid": os.getpid()}
    session |= {"streamPort": stream_port, **msgspec.to_builtins(handshake)}
    write_private_file(services.data_directory.session_file, msgspec.json.encode(session))


def _configure_logging(data_directory: DataDirectory) -> None:
    os.close(os.open(data_directory.log_file, os.O_CREAT, 0o600))
    handler = logging.handlers.RotatingFileHandler(
        data_directory.log_file, "a", _LOG_BYTES_MAX, _LOG_BACKUP_COUNT, "utf-8"
    )
    handler.setFormatter(RedactingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # A full disk is reported to callers, not to the terminal.
    for package in ("hostactors", "hostactors_bridge", "hostactors_store"):
        logging.getLogger(package).setLevel(logging.INFO)
    # The SDK logs malformed messages, which may contain a caller's input.
    logging.getLogger("mcp").setLevel(logging.CRITICAL)


def _convert_startup_error(error: BaseException, data_directory: DataDirectory) -> RefusedError:
    log.error("fatal error: %s", error)
    if isinstance(error, RefusedError):
        return error
    next_step = (
        ""
        if isinstance(error, UnusableDatabaseError)
        else f". Make sure that {data_directory.location} is writable and has free space."
    )
    return RefusedError("storage_unavailable", f"{error}{next_step}")


def release_terminal() -> None:
    """Close standard error, which signals readiness to the client that started this host."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
