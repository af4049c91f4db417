"""The failures that a user can act on. The command line prints the message and exits with the status."""

from typing import Any


class SimmerError(Exception):
    """A failure whose message names the cause and a fix."""

    exit_status = 1
    report: dict[str, Any] | None = None
    """`report` holds the command's result if it ran to its end and a check failed."""


class InputError(SimmerError):
    """A model, dataset, option or directory that Simmer cannot use."""

    exit_status = 2


class BudgetError(SimmerError):
    """No result fits the limits on flash, RAM and cycles. The message says what the smallest result needs."""


class ParityError(SimmerError):
    """The firmware failed a check of parity, accuracy or agreement with PyTorch."""


def summarize_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:300]}"
