"""The `doctor` command."""

from hostactors.commands.doctor.checks import Report
from hostactors.commands.doctor.doctor import Doctor
from hostactors.commands.registry import Arguments, Name, Role, command
from hostactors.commands.services import Services


class Diagnose(Arguments, frozen=True, kw_only=True):
    plugin_id: Name = ""


@command(Role.AUTOMATION, "reads")
async def diagnose(services: Services, arguments: Diagnose) -> Report:
    """Check each link from the host to a page, and name the first broken one with its fix."""
    return await Doctor(services, arguments.plugin_id).run_checks()
