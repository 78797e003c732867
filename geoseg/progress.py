"""Notes and progress bars, on standard error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

# Without markup, file and class names stay text.
_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def note(message: str) -> None:
    _console.print(message)


@contextmanager
def silenced(quiet: bool = True) -> Iterator[None]:
    before, _console.quiet = _console.quiet, _console.quiet or quiet
    try:
        yield
    finally:
        _console.quiet = before


def progress_bar() -> Progress:
    """A bar that shows only on a terminal, and goes when its block ends."""
    return Progress(
        console=_console, transient=True, disable=_console.quiet or not _console.is_terminal
    )


def track[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    with progress_bar() as bar:
        yield from bar.track(items, description=description)
