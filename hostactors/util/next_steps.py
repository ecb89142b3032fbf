"""The last sentence of an error message, worded for the interface that the caller uses.

Pass a `NextStep` to `RefusedError`, and keep shell syntax out of the message itself. HTTP and Python
callers are programmers at a terminal, so they get the shell's wording.
"""

from typing import Literal, NamedTuple

type Interface = Literal["shell", "mcp", "console"]


class NextStep(NamedTuple):
    """One instruction for each `Interface`. An agent has only tools, and asks the user for the rest."""

    shell: str = ""
    mcp: str = ""
    console: str = ""

    def append_to(self, message: str, interface: Interface) -> str:
        return f"{message} {getattr(self, interface)}".strip()

    def format(self, **values: str) -> NextStep:
        return NextStep(*(template.format(**values) for template in self))


NO_STEP = NextStep()
SEE_HISTORY = NextStep("See `hostactors history`.", "See list_plugin_executions.", "See History.")
SEE_PAGES = NextStep("See `hostactors pages`.", "See list_page_sessions.", "Select a tab from the list.")
SEE_OPERATIONS = NextStep("See `hostactors ops`.", "See list_plugin_operations.", "Select one under Run.")
SEE_RESOURCES = NextStep("See `hostactors resources`.", "See list_resources.", "See Resources.")
SEE_DOWNLOADS = NextStep("See `hostactors cli downloads list`.", "See list_downloads.", "See Downloads.")
SEE_INPUT_SCHEMA = NextStep(
    "`hostactors ops {plugin_id} {operation_id}` shows the input.", "get_plugin_operation shows the input."
)
OPEN_TAB = NextStep(
    "Open it with `hostactors open {url}`.", "Ask the user to open {url}.", "Open {url} in the browser."
)
ENABLE_PLUGIN = NextStep(
    "Run `hostactors plugin enable {plugin_id}`.", "Ask the user to enable it.", "Enable it under Plugins."
)
ALLOW_AUTOMATION = NextStep(
    "The user can allow it in `hostactors console`.",
    "Only the user can allow it, in the hostactors console.",
    "Allow it under Automation.",
)
