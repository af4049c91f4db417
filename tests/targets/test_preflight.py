"""Broken tools are named before long work, and a QEMU without plugins still checks parity."""

import os
import shutil

import pytest

import simmer
from simmer.cores import CORES
from simmer.errors import InputError, ParityError
from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.targets import plugin
from simmer.targets.preflight import check_toolchain
from support.graphs import build_linear_graph

M4 = CORES["cortex-m4"]


@pytest.fixture
def wrap_tool(tmp_path, monkeypatch):
    """Return a function that shadows a tool with shell code, which falls through to the real tool."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def write_wrapper(name, code):
        (directory / name).write_text(f'#!/bin/sh\n{code}\nexec "{shutil.which(name)}" "$@"\n')
        (directory / name).chmod(0o755)

    return write_wrapper


def format_failure(argument, message):
    return f'case "$*" in *{argument}*) echo "{message}" >&2; exit 1;; esac'


def compile_linear_model(directory, target, **options):
    save_model(Model(int8_graph=build_linear_graph(8, 4)), directory / "linear.simmer")
    return simmer.compile(directory / "linear.simmer", target=target, out=directory / "out", **options)


@pytest.mark.parametrize("target", CORES)
def test_check_toolchain_accepts_working_tools(target):
    assert check_toolchain(CORES[target]) is None


@pytest.mark.parametrize(
    ("tool", "code", "cause"),
    [
        ("cc", format_failure("-shared", "cannot find crti.o"), "cannot find crti.o"),
        ("arm-none-eabi-gcc", format_failure("", "GLIBC not found"), "GLIBC not found"),
        ("arm-none-eabi-gcc", format_failure("-nostartfiles", "cannot find -lgcc"), "cannot find -lgcc"),
        ("arm-none-eabi-objdump", "exit 0", "no instructions"),
        ("qemu-system-arm", format_failure("mps2", "unsupported machine type"), "unsupported machine type"),
        ("qemu-system-arm", "exit 0", "printed ''"),
        (
            "qemu-system-arm",
            format_failure("profiler.so", "requires API version 99"),
            "requires API version 99",
        ),
    ],
)
def test_check_toolchain_names_broken_tool_and_cause(tool, code, cause, wrap_tool):
    wrap_tool(tool, code)
    with pytest.raises(InputError, match=f"(?s){tool} does not work: .*{cause}"):
        check_toolchain(M4)


def test_check_toolchain_requires_only_host_tools(tmp_path, monkeypatch):
    tool_paths = {name: shutil.which(name) for name in ("cc", "as", "ld", "objdump")}
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs cc"):
        check_toolchain(M4)
    for name, path in tool_paths.items():
        (tmp_path / name).symlink_to(path)
    check_toolchain(M4)


@pytest.mark.parametrize(
    ("release", "expected"),
    [("7.2.22", 1), ("8.2.2", 1), ("9.0.0", 2), ("10.2.1", 2), ("11.0.3", 2), ("11.1.0", 7), ("12.0.0", 7)],
)
def test_plugin_api_version_follows_qemu_release(release, expected, wrap_tool):
    wrap_tool("qemu-system-arm", f'echo "QEMU emulator version {release} (Debian 1:{release})"; exit 0')
    assert plugin.find_api_version(M4) == expected
    assert plugin.build_plugin(expected).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("target", "qemu", "message"),
    [
        ("cortex-a53", "qemu-aarch64", "qemu: unknown option 'plugin'"),
        ("cortex-m4", "qemu-system-arm", "plugin interface not enabled in this build"),
    ],
)
def test_qemu_without_plugins_checks_parity_and_marks_cycles(target, qemu, message, wrap_tool, tmp_path):
    budget = {"flash": "1MiB", "cycles": 10**6}
    measured = compile_linear_model(tmp_path, target, **budget)
    wrap_tool(qemu, format_failure("-plugin", message))
    check_toolchain(CORES[target])
    report = compile_linear_model(tmp_path, target, **budget)
    checks = {check["name"]: check for check in report["checks"]}
    assert checks[f"parity on {target}"]["status"] == "passed"
    assert (report["costs_measured"], report["sizes_measured"]) == (False, True)
    assert report["cycles"] == report["plan"]["cycles"]
    assert all(report[key] == measured[key] for key in ("flash_bytes", "ram_bytes"))
    assert f"planner's estimate, since {qemu} was built without plugins" in report["cycle_model"]
    assert "estimate" in checks["cycles budget"]["detail"]
    assert "estimate" not in checks["flash budget"]["detail"]


def test_verify_fails_on_mismatch_in_portable_build_only(tmp_path):
    compile_linear_model(tmp_path, "host", name="linear")
    source = tmp_path / "out/firmware/linear.c"
    source.write_text(
        source.read_text().replace("linear_run(", "original_run(")
        + """
        simmer_status linear_run(void *arena, size_t size)
        {
            const simmer_status status = original_run(arena, size);
        #if !defined(__SSE2__) && !defined(__ARM_NEON)
            *(char *)linear_output(arena, 0) ^= 1;
        #endif
            return status;
        }
        """
    )
    with pytest.raises(ParityError, match="parity on portable C failed") as raised:
        simmer.verify(tmp_path / "out")
    failed = [check["name"] for check in raised.value.report["checks"] if check["status"] == "failed"]
    assert failed == ["parity on portable C"]
