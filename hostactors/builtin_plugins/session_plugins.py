"""The session plugins that ship with the host. Their code is imported on first use."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hostactors.session_plugins.builtins import BuiltinSessionPlugin
lazy from hostactors.builtin_plugins.bilibili import job_handlers, runtime

if TYPE_CHECKING:
    from hostactors.media_jobs.manager import JobManager
    from hostactors.media_jobs.runner import JobResult, JobRunner


def list_builtin_session_plugins(get_jobs: Callable[[], JobManager]) -> list[BuiltinSessionPlugin]:
    """`get_jobs` is first called when a Bot uses a plugin: `JobManager` itself depends on the Bots."""
    directory = Path(__file__).with_name("bilibili")
    return [BuiltinSessionPlugin(directory, lambda binding: runtime.BilibiliRuntime(binding, get_jobs()))]


async def handle_job(runner: JobRunner) -> JobResult:
    """Run a media job. Bilibili is the only built-in plugin that creates them."""
    return await job_handlers.handle_job(runner)
