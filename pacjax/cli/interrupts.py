"""Ctrl-C, which must end a command at once, whatever it is doing.

Python's `KeyboardInterrupt` cannot: it waits for a compilation to return, libraries swallow it
while they load, and unwinding past a running compiler crashes. So a thread ends the process.
"""

import os
import signal
import socket
import threading

from pacjax.storage import atomic

STATUS = 128 + signal.SIGINT


def exit_on_interrupt() -> None:
    """From now on, SIGINT ends the process with status 130, and no output is left half written."""
    # A job in a script's background is meant to ignore it.
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return
    heard, bell = socket.socketpair()
    bell.setblocking(False)
    signal.signal(signal.SIGINT, lambda *_: _exit())
    # This is written to as the signal arrives, even if the main thread is busy outside Python.
    signal.set_wakeup_fd(bell.detach())
    threading.Thread(target=_listen, args=(heard,), daemon=True).start()


def _listen(heard: socket.socket) -> None:
    while signal.SIGINT not in heard.recv(64):
        pass
    _exit()


def _exit() -> None:
    atomic.abandon()
    os._exit(STATUS)
