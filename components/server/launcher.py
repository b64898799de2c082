"""Opens the user's browser without a secret in its command line, which every account can read."""

import atexit
import html
import os
import tempfile
import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.2
_REDIRECT_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0;url={url}">
<title>dimlens</title>
<a href="{url}">Open dimlens</a>
"""


def launch_browser(url: str, is_url_valid: Callable[[], bool], fallback_directory: Path) -> None:
    """Open `url` through a redirect file of mode 0600, without blocking.

    The file is deleted once `is_url_valid` returns False, if there is no browser, or at exit.
    """
    try:
        # A sandboxed browser, such as a snap, can read neither hidden directories nor the system's temporary one.
        path = _write_redirect_file(url, Path.home())
    except OSError, RuntimeError:
        path = _write_redirect_file(url, fallback_directory)

    def delete_file() -> None:
        with suppress(OSError):
            path.unlink()

    def open_file() -> None:
        if not webbrowser.open(path.as_uri()):
            delete_file()

    def delete_file_after_use() -> None:
        while is_url_valid():
            time.sleep(_POLL_SECONDS)
        delete_file()

    atexit.register(delete_file)
    # Separate threads, because `webbrowser.open` blocks until some browsers exit.
    for target in (open_file, delete_file_after_use):
        threading.Thread(target=target, daemon=True).start()


def _write_redirect_file(url: str, directory: Path) -> Path:
    descriptor, name = tempfile.mkstemp(prefix="dimlens-sign-in-", suffix=".html", dir=directory)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(_REDIRECT_PAGE.format(url=html.escape(url)))
    except OSError:
        Path(name).unlink()
        raise
    return Path(name)
