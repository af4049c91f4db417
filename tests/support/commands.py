"""Runs the command line in this process."""

import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout
from types import SimpleNamespace

from simmer import cli


def run_cli(directory, line):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with chdir(directory), redirect_stdout(out), redirect_stderr(err):
        status = cli.main(line.split())
    return SimpleNamespace(status=status, out=out.buffer.getvalue().decode(), err=err.getvalue())


def run_json(directory, line):
    """Return the `--json` result of a command that must succeed."""
    result = run_cli(directory, f"{line} --json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def get_statuses(report):
    return {check["name"]: check["status"] for check in report["checks"]}
