"""The `pacjax` command. Results go to stdout, and progress and errors to stderr."""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from pacjax.cli.interrupts import STATUS, exit_on_interrupt


def run() -> NoReturn:
    """`main` as a whole process, which may set what a caller of the library would not want set."""
    exit_on_interrupt()
    # As on stderr. Windows redirects in a code page that lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from pacjax.cli.cache import keep_compiled_programs

    keep_compiled_programs()
    # The commands hold BLAS to one thread anyway, and starting more is a tenth of a short one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make half a million objects that live for good, and searching them takes a tenth of
    # a short command. Freezing them spares the last search, at exit.
    gc.set_threshold(300_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0, or 2 after a message about the user's input."""
    from pacjax.cli.arguments import parser

    arguments = parser().parse_args(argv)
    # Only now, so that `--help` and mistyped flags do not wait for the imports.
    from pacjax.cli.commands import COMMANDS
    from pacjax.data.wording import printable

    log, handler = logging.getLogger("pacjax"), logging.StreamHandler(sys.stderr)
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        COMMANDS[arguments.command](arguments)
    except (ValueError, FloatingPointError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}. Check the path and the disk."
        else:
            message = str(error)
        print(f"pacjax {arguments.command}: {printable(message)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return STATUS
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0
