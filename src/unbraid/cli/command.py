"""What every command does about failures, warnings and the names of options."""

import errno
import io
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from unbraid.base.errors import InputError

# The library writes an option as `name`, `name=value` or `name=`.
_OPTION = re.compile(r"`(\w+)(?:=([^`]*))?`")


class Refusal(click.ClickException):
    exit_code = 2


class Command(click.Command):
    """Bad input ends in one message and status 2. Anything else is a bug, and shows its trace."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A label that the terminal cannot show must not cost a finished fit its summary.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with _unwinding_if_terminated(), warnings.catch_warnings():
                warnings.showwarning = _show_warning
                warnings.simplefilter("ignore", FutureWarning)  # for programmers, not for users
                return super().invoke(ctx)
        except InputError as error:
            raise Refusal(respelled(str(error))) from None
        except MemoryError:
            raise Refusal("Out of memory. Use fewer features, or a larger machine.") from None
        except BrokenPipeError:
            raise  # as in `| head`, which click ends quietly
        except OSError as error:
            raise Refusal(_explained(error, ctx.params.get("output"))) from None


@contextmanager
def _unwinding_if_terminated() -> Iterator[None]:
    """SIGTERM ends the run as an exception does, which removes its workers and scratch files."""
    if threading.current_thread() is not threading.main_thread():
        yield  # no other thread may set a handler
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def respelled(text: str) -> str:
    """`text` with the running command's options as they are typed: `n_latents` is --n-latents."""
    options = {
        option.name: option
        for option in click.get_current_context().command.params
        if isinstance(option, click.Option)
    }

    def typed(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in options:
            return found[0]
        option = options[name]
        flag = max((value == "False" and option.secondary_opts) or option.opts, key=len)
        if not value or option.is_flag:
            return flag
        return " ".join([flag, re.sub(r"""^['"]([\w.,-]+)['"]$""", r"\1", value)])

    return _OPTION.sub(typed, text)


def show(result: object, **tables: str) -> None:
    """Print a result. `tables` gives the file that holds each table that the text may name."""
    text = respelled(str(result))
    for name, file in tables.items():
        text = text.replace(f"`{name}`", file)
    click.echo(text)


def tell(message: str) -> None:
    """Say what is not a result, on standard error."""
    click.echo(respelled(message), err=True)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    # Worker threads have no click context, and so no options to respell.
    running = click.get_current_context(silent=True)
    click.echo(f"Warning: {respelled(str(message)) if running else message}", err=True)


def _explained(error: OSError, output: object) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"No room to write {output or 'the output'} ({error.strerror}). Earlier results are "
            "unchanged. Free some space, or write somewhere else."
        )
    if error.filename and error.strerror:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return str(error)
