"""Progress callbacks, and what the Python API prints while it works."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dimlens.core.utils.compilation import report_compilation
from dimlens.core.utils.formatting import escape_control_characters

# Receives the completed fraction of the work, from 0 to 1. An exception that it raises cancels the work.
type ProgressCallback = Callable[[float], None]

# Work that finishes sooner shows no progress bar.
_DELAY_SECONDS = 2.0
_BAR_FORMAT = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}"


def ignore_progress(fraction: float) -> None:
    """Do nothing. This is the default ProgressCallback."""


def scale_progress(progress: ProgressCallback, start: float, stop: float) -> ProgressCallback:
    """Return the callback for a subtask, which maps its fractions from [0, 1] to [start, stop] of `progress`."""
    return lambda fraction: progress(start + (stop - start) * fraction)


def is_in_notebook() -> bool:
    """Return whether this process is an IPython kernel. IPython in a terminal is not."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def print_status(line: str) -> None:
    """Print `line` above any progress bar: on stderr, or in a notebook, which shows stderr in red, on stdout."""
    from tqdm import tqdm

    if stream := sys.stdout if is_in_notebook() else sys.stderr:
        tqdm.write(escape_control_characters(line), stream)


@contextmanager
def show_progress_bar(progress: ProgressCallback | None, title: str) -> Iterator[ProgressCallback]:
    """Yield `progress` if it is given. Otherwise print what is being compiled, and in a notebook draw a bar."""
    if progress:
        yield progress
        return
    with report_compilation(print_status):
        if not is_in_notebook():
            yield ignore_progress
            return
        # A text bar needs no widgets.
        from tqdm import tqdm

        with tqdm(
            total=1, desc=title, bar_format=_BAR_FORMAT, delay=_DELAY_SECONDS, miniters=0, leave=False, file=sys.stdout
        ) as bar:

            def update_bar(fraction: float) -> None:
                bar.update(max(0.0, min(fraction, 1.0) - bar.n))

            yield update_bar
