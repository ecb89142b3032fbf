"""The errors of a call that the host did not reject. Neither is a `RefusedError`."""

from hostactors.contract.outcome import CommandLog, Outcome, decide_outcome
from hostactors_store.records import Execution


class CallFailedError(Exception):
    """A call was accepted and did not succeed. Repeat it only if `safe_to_repeat` is true."""

    def __init__(self, execution: Execution, outcome: Outcome | None = None) -> None:
        outcome = outcome or decide_outcome(CommandLog([execution]))
        super().__init__(outcome.message)
        self.execution = execution
        self.safe_to_repeat = outcome.status == "safe_to_repeat"


class OutcomeUnknownError(Exception):
    """A request was sent and its outcome cannot be read, so it may have had an effect.

    Repeating the request with `key`, if that is not None, never runs it twice.
    """

    code = "outcome_unknown"

    def __init__(self, cause: str, key: str | None) -> None:
        hint = decide_outcome(CommandLog(has_unanswered_write=True)).hint
        key_hint = " Repeating it with this error's `key` never runs it twice." if key else ""
        super().__init__(f"{cause} {hint}{key_hint}")
        self.key = key
