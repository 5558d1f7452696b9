"""What each of the supervisor's Python children does first."""

import os
import sys
import threading
from pathlib import Path

from conway.settings.home import Home

PRELOADED = "--preloaded"


def attach() -> Home:
    """Find the home, and arrange to die with the supervisor. A preloaded child first waits until it is needed."""
    if PRELOADED in sys.argv and not os.read(0, 1):
        os._exit(0)

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True, name="orphan-watch").start()
    return Home(Path(sys.argv[1]))
