"""Messages that describe a download's progress, its outcome, and the next step after a failure."""

import shlex
from pathlib import Path

from msgspec.structs import replace

from hostactors.contract.redaction import REDACTED, redact_text
from hostactors.util.clock import now_ms
from hostactors.util.errors import RefusedError
from hostactors.util.next_steps import Interface, NextStep
from hostactors_store.downloads import ACTIVE, Task

_UNITS = ("KiB", "MiB", "GiB", "TiB")

_OPEN_PAGE = NextStep("with {open_command}", "(ask the user to open {page_url})", "({page_url})")
_RETRY = NextStep("run {retry_command}", "call retry_download", "click Retry")
_UPDATE_PLUGIN = NextStep(
    "`hostactors plugin update {plugin_id}`", "ask the user to update it", "see Plugins"
)
#: By error code. The placeholders are replaced with the phrases above.
_NEXT_STEP_TEMPLATES = {
    "login_required": (
        "Log in {open_page}, keep that tab open, and {retry}. "
        "If you are already logged in, the URL has expired: resolve it again."
    ),
    "disk_full": "Free disk space, then {retry}.",
    "file_exists": "Move or delete that file, then {retry}.",
    **dict.fromkeys(
        ("gone", "expired", "capture_missing"), "Load its page {open_page} and resolve it again."
    ),
    **dict.fromkeys(("local_address", "protected"), "A retry will not help."),
    **dict.fromkeys(
        ("invalid_plan", "invalid_processor", "invalid_resource"),
        "A newer plugin version may fix this: {update_plugin}.",
    ),
}


def format_size(size: float) -> str:
    if size < 1024:
        return f"{size:.0f} B"
    exponent = min((int(size).bit_length() - 1) // 10, len(_UNITS))
    return f"{size / 1024**exponent:.1f} {_UNITS[exponent - 1]}"


def describe_progress(task: Task) -> str:
    """Describe a running task. The result contains no text from a site."""
    if task.state != "downloading":
        return "queued" if task.state == "pending" else task.state
    parts = ["recording" if task.recording else "", format_size(task.downloaded)]
    if task.total:
        parts.append(f"of {format_size(task.total)}")
    if task.items:
        parts.append(f"(file {task.step})")
    elif task.attempts == 1 and not task.resumes and task.started_at and now_ms() > task.started_at + 1000:
        parts.append(f"at {format_size(1000 * task.downloaded / (now_ms() - task.started_at))}/s")
    return " ".join(filter(None, parts))


def summarize_outcome(task: Task) -> tuple[str, bool]:
    """Return the message for an agent that waited for `task`, and whether it is an error."""
    if task.state in ACTIVE:
        return "The download is still running. Call get_download with waitSeconds.", False
    if task.state == "failed":
        return f"The download failed. {task.error}", True
    if task.state != "completed":
        tool = "retry_download" if task.state == "cancelled" else "resume_download"
        return f"The download is {task.state}. To continue, call {tool}.", True
    return "ok", False


def format_retry_command(task: Task) -> str:
    output_option = f" --output {shlex.quote(str(Path(task.save_directory, task.output_name)))}"
    return f"`hostactors download {task.resource_id}{output_option if task.output_name else ''}`"


def record_error(task: Task, error: RefusedError) -> Task:
    """Return `task` with the code and cause of `error`, and the next step for each interface."""
    page_url = task.resource.source.page_url
    open_command = f"`hostactors open {shlex.quote(page_url)}`"
    if REDACTED in page_url:
        open_command = f"`hostactors open` and the complete form of {page_url}"
    template = _NEXT_STEP_TEMPLATES.get(error.code, "To try again, {retry}.")
    phrases = zip(
        NextStep._fields,
        error.next_step,
        _OPEN_PAGE.format(open_command=open_command, page_url=page_url),
        _RETRY.format(retry_command=format_retry_command(task)),
        _UPDATE_PLUGIN.format(plugin_id=task.plugin_id),
        strict=True,
    )
    next_steps = {
        interface: f"{prefix} {template.format(open_page=page, retry=retry, update_plugin=update)}".strip()
        for interface, prefix, page, retry, update in phrases
    }
    return replace(task, error=redact_text(error.cause), error_code=error.code, next_steps=next_steps)


def append_next_step(task: Task, interface: Interface) -> Task:
    """Return `task` as a caller receives it, with an `error` that ends in the next step for `interface`."""
    return replace(task, error=NextStep(**task.next_steps).append_to(task.error, interface), next_steps={})
