import inspect

import pytest

from hostactors.auth.roles import Caller
from hostactors.commands.dispatch import COMMANDS
from hostactors.commands.services import Services


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_handler_parameters_have_the_injected_types(command):
    request_types = {"caller": Caller, "arguments": command.arguments, "services": Services}
    assert command.parameters.items() <= (inspect.get_annotations(Services) | request_types).items()
