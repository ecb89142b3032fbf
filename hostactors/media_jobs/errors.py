"""Errors that end a job. Their messages are stored and shown to the job's owner on any interface."""

import logging

from hostactors.util import disk
from hostactors.util.errors import RefusedError
from hostactors_store import StorageUnavailableError

log = logging.getLogger(__name__)


class NotDeliveredError(RefusedError):
    """The service rejected the request or never received it. After any other error it may have had effect."""


class ConfigurationChangedError(RefusedError):
    def __init__(self) -> None:
        message = "The plugin installation or the Bot configuration changed. Start a new job."
        super().__init__("configuration_changed", message)


def convert_exception(error: Exception) -> RefusedError:
    """Map `error` to a code and message for the job's owner. Log it if it is unexpected."""
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, StorageUnavailableError):
        return RefusedError("storage_unavailable", "Cannot write the job to the database. Free disk space.")
    if isinstance(error, OSError):
        code = "insufficient_disk_space" if disk.is_disk_full(error) else "disk_error"
        return RefusedError(code, f"Cannot write the job's files: {error.strerror}.")
    log.error("unhandled exception in a job", exc_info=error)
    return RefusedError("job_failed", "The job failed with an internal error. See the host log.")
