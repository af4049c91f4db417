"""The `simmer` command: a thin wrapper around the functions in `api`."""

import argparse
import errno
import io
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any, NoReturn

from simmer import api, resources
from simmer.errors import InputError, SimmerError
from simmer.options import COMMAND_OPTIONS, format_flag, list_options

EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141
"""A shell reports these exit statuses for SIGINT and SIGPIPE."""

_TRAINING_COMMANDS = ("demo", "train", "reduce")
_LIST_FLAGS = ("--mean", "--std", "--size", "--rank")
_NUMBER_PATTERN = re.compile(r"-?[\d.]+,?")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _PrintCMakeDirectory(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print(resources.CMAKE_DIRECTORY.as_posix())
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM cleans up as SIGINT does.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = None
    try:
        arguments = _join_list_values(sys.argv[1:] if arguments is None else arguments)
        values = vars(build_parser().parse_args(arguments))
        command = values.pop("command")
        _run_command(command, values.pop("json"), values)
    except SimmerError as error:
        print(f"simmer: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:  # The reader of the result, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (OSError, MemoryError) as error:
        print(f"simmer: {_describe_system_error(error)}", file=sys.stderr)
        return InputError.exit_status
    except KeyboardInterrupt:
        hint = "; the same command resumes training"
        print(f"simmer: interrupted{hint if command in _TRAINING_COMMANDS else ''}", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0


def _describe_system_error(error: OSError | MemoryError) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; close other programs, or pass a smaller --size"
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"{cause}; free disk space beside --out and in the temporary directory (TMPDIR), "
            "and run the same command again"
        )
    return cause


def _run_command(command: str, as_json: bool, values: dict[str, Any]) -> None:
    result = None
    try:
        with redirect_stdout(sys.stderr):  # A user's net.py or a library may print.
            result = getattr(api, command)(**values)
    except SimmerError as error:
        result = error.report
        raise
    finally:
        if result and as_json:
            print(json.dumps(result, indent=1), flush=True)
        elif result:
            from simmer.report.terminal import print_result  # `simmer --help` does not need it.

            print_result(command, result)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="simmer", description="Reduce a trained CNN until it fits a microcontroller.")
    parser.add_argument("--version", action="version", version=f"simmer {version('simmer-nn')}")
    parser.add_argument(
        "--cmake-dir",
        action=_PrintCMakeDirectory,
        nargs=0,
        default=argparse.SUPPRESS,
        help="print the CMake package's directory",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMAND_OPTIONS:
        summary = (getattr(api, name).__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in ("verify", "predict"):
            command.add_argument("folder", metavar="DIR", help="the --out directory of reduce or compile")
        if name == "predict":
            command.add_argument("pictures", metavar="IMAGE", nargs="+", help="files, or directories of them")
        for key, option in list_options(name).items():
            command.add_argument(
                key if key == "model" else format_flag(key),
                nargs="?" if key == "model" else None,  # A recipe may name the model.
                metavar=option.metavar,
                help=option.help.replace("%", "%%"),
            )
        command.add_argument("--recipe", metavar="FILE.toml", help="options that the flags override")
        command.add_argument("--json", action="store_true", help="print the result alone, as JSON")
    return parser


def _join_list_values(arguments: Sequence[str]) -> list[str]:
    """Turn `--mean 0.4 0.5 0.6` into `--mean=0.4,0.5,0.6`, so that MODEL may follow it."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1].partition("=")[0] in _LIST_FLAGS and _NUMBER_PATTERN.fullmatch(argument):
            joined[-1] += ("," if "=" in joined[-1] else "=") + argument
        else:
            joined.append(argument)
    return joined
