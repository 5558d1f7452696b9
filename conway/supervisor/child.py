"""What each of the supervisor's Python children does first."""

import os
import pickle
import socket
import sys
import threading
from pathlib import Path

from conway.settings.home import Home
from conway.settings.load import Config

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


def attach_to_port() -> tuple[Config, socket.socket]:
    """Attach, and take the supervisor's last good settings and the socket on which it listens.

    A server may be started at any time, and must answer even if the settings' files are broken just then.
    """
    config, descriptor = pickle.load(sys.stdin.buffer)
    attach()
    listener = socket.socket(fileno=descriptor)
    listener.set_inheritable(False)
    return config, listener
