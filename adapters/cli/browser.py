"""Opening an address that holds a secret in the user's browser."""

import html
import os
import sys
import threading
import time
from contextlib import suppress

from ...bus.errors import Fault
from ...bus.system import paths
from .invocation import Invocation

_KEPT_SECONDS = 3600  # the page of a command that was killed


def open_privately(cli: Invocation, url: str) -> None:
    """Other users can read a command line, so the browser gets an owner-only page that leads to the address."""
    import webbrowser
    from pathlib import Path

    # Without a display, `webbrowser` would start a text browser over our terminal.
    if sys.platform != "darwin" and not {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"} & set(cli.env):
        return
    link = html.escape(url)
    text = (
        f'<meta charset="utf-8"><meta http-equiv="refresh" content="0; url={link}"><a href="{link}">Go on</a>'
    )
    try:
        folder = Path(paths.state_dir("browser"))
        for old in folder.iterdir():
            with suppress(OSError):  # another command may be clearing up too
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
        page = folder / f"{os.urandom(8).hex()}.html"
        paths.write_atomically(str(page), text.encode(), durable=False)
    except (OSError, Fault) as error:
        cli.tell(f"pipeyard: no browser was opened ({error}). Open the address yourself.")
        return
    cli.closing.callback(page.unlink, missing_ok=True)
    # With some browsers, this lasts until they exit.
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
