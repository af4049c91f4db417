"""The `simmer` logger and progress bars. Both write to standard error, so standard output is the result."""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence, Sized

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

LOG_INTERVAL_SECONDS = 30
_MAX_LISTED_NAME_COUNT = 10

# Under torchrun, only the main process writes.
_console = Console(stderr=True, quiet=os.environ.get("RANK", "0") != "0")


class _ConsoleHandler(logging.Handler):
    """Prints each message as one unwrapped line, above any active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _console.print(
            prefix + self.format(record), markup=False, highlight=False, emoji=False, soft_wrap=True
        )


logger = logging.getLogger("simmer")
logger.addHandler(_ConsoleHandler())
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a progress bar on a terminal and a periodic log line elsewhere."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    if _console.is_terminal and logger.isEnabledFor(logging.INFO):
        columns = (*Progress.get_default_columns(), TimeElapsedColumn())
        with Progress(*columns, console=_console, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total, description=description)
        return
    logged_at = time.monotonic()
    for count, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - logged_at > LOG_INTERVAL_SECONDS:
            logger.info(f"{description}: {count / total:.0%}" if total else f"{description}: {count}")
            logged_at = time.monotonic()


def format_names(names: Sequence[str]) -> str:
    """Return the first few of `names`, quoted, and the count of the others."""
    listed, omitted = names[:_MAX_LISTED_NAME_COUNT], names[_MAX_LISTED_NAME_COUNT:]
    return ", ".join(map(repr, listed)) + (f" and {len(omitted)} more" if omitted else "")
