"""The library's messages name keywords. A command's name its flags."""

import ast
import contextlib
import logging
import re
import shlex
from collections.abc import Collection, Iterator

from pacjax.data.wording import printable

# Such as `exclude` or `kind='classification'`, or level=95 at the start of a check's message.
_KEYWORD = re.compile(r"`(\w+)(?:=([^`]+))?`|^(\w+)=([-+.\w]+|'[^']*')")
_RENAMED = {"num_steps": "steps"}


def with_flags(message: str, flags: Collection[str]) -> str:
    """The message with those keywords as flags that are among `flags`, as argparse names them."""

    def flag(found: re.Match[str]) -> str:
        keyword, value = found[1] or found[3], found[2] or found[4]
        if (name := _RENAMED.get(keyword, keyword)) not in flags:
            return found[0]
        name = name.replace("_", "-")
        if value in (None, "True"):
            return f"--{name}"
        with contextlib.suppress(ValueError, SyntaxError):
            value = shlex.quote(str(ast.literal_eval(value)))
        return f"--{name} {value}"

    return _KEYWORD.sub(flag, message)


@contextlib.contextmanager
def naming(flags: Collection[str]) -> Iterator[None]:
    """Apply `with_flags` to pacjax's warnings, and to an error about the user's input."""

    def translate(record: logging.LogRecord) -> bool:
        record.msg, record.args = printable(with_flags(record.getMessage(), flags)), ()
        return True

    handlers = list(logging.getLogger("pacjax").handlers)
    for handler in handlers:
        handler.addFilter(translate)
    try:
        yield
    except (ValueError, FloatingPointError) as error:
        error.args = (with_flags(str(error), flags),)
        raise
    finally:
        for handler in handlers:
            handler.removeFilter(translate)
