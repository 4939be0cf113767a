"""Every error that is shown to a user as one message, with no traceback."""


class UpslopeError(Exception):
    """A failure whose message names the cause and the next step."""

    exit_status = 1


class InputError(UpslopeError):
    """Something that the user gave us is wrong. `key` is the dotted experiment key at fault, when there is one."""

    exit_status = 2

    def __init__(self, message: str, *, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class OutageError(UpslopeError):
    """A service of ours or a vendor's is down. The work is retried and not held against the trial."""


class StoreError(OutageError):
    """The database cannot be reached or written."""


class UpstreamError(OutageError):
    """A model or a service is failing, or keeps its callers waiting. That ends by itself, so a run waits for it."""


class AccountError(UpslopeError):
    """A vendor refuses the account itself (a bad key, no credit). Retrying is futile until a person acts."""


class BudgetError(UpslopeError):
    """The run's budget cannot pay for the next call."""

    @property
    def unit(self) -> str:
        return "tokens" if "budget.tokens" in str(self) else "usd"


class TrialError(UpslopeError):
    """The trial itself is at fault: it broke, or passed one of its own limits. The run goes on."""


class LeaseLostError(UpslopeError):
    """Another process has taken over this work, so nothing more may be recorded for it here."""
