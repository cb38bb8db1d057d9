"""The `pacjax` command. Results go to stdout, and progress and errors to stderr."""

import logging
import sys
from collections.abc import Sequence

from pacjax.cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0, or 2 after a message about the user's input."""
    arguments = parser().parse_args(argv)
    # Only now, so that `--help` and mistyped flags do not wait for JAX.
    from pacjax.cli.commands import COMMANDS

    log, handler = logging.getLogger("pacjax"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        COMMANDS[arguments.command](arguments)
    except (ValueError, FloatingPointError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}. Check the path and the disk."
        else:
            message = str(error)
        print(f"pacjax {arguments.command}: {message}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
    return 0
