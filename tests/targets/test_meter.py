"""Compares the profiler with hand-computed cycle counts, and with an independent profiler."""

import json
import subprocess
import sys

import pytest

from simmer.cores import CORES
from simmer.targets import meter
from simmer.targets.device import EmulatedFirmware
from simmer.targets.tools import TargetError
from support.c_builds import build_program
from support.firmware import write_firmware
from support.graphs import build_random_network

M4 = CORES["cortex-m4"]
COUNTDOWN = "movs r0, #10; 1: subs r0, #1; bne 1b; bx lr"


def build_assembly_program(core, directory, lines):
    """Build a program that calls `lines` with the address of a word that holds its own address."""
    unified = "" if core.instruction_set == "neon" else ".syntax unified; "
    text = f"""
    __asm__(".text; .balign 4; .type probe, %function; {unified}probe: {lines}");
    void probe(void *);
    void *memory[16] = {{memory}};
    int main(void) {{ probe(memory); return 0; }}
    """
    return build_program(core, directory, text)


@pytest.mark.parametrize(
    ("name", "lines", "instructions", "cycles"),
    [
        ("cortex-m0plus", COUNTDOWN, 22, 1 + 10 + (9 * 2 + 1) + 2),
        (
            "cortex-m0plus",
            "push {r4, lr}; ldr r1, [r0]; ldr r2, [r0]; muls r1, r2; pop {r4, pc}",
            5,
            3 + 4 + 1 + 5,
        ),
        ("cortex-m0plus", "push {lr}; bl 1f; pop {pc}; 1: bx lr", 4, 2 + 3 + 2 + 4),
        (
            "cortex-m3",
            "mla r1, r1, r1, r1; smull r1, r2, r3, r3; smlal r1, r2, r3, r3; bx lr",
            4,
            2 + 4 + 6 + 3,
        ),
        ("cortex-m4", "mla r1, r1, r1, r1; smull r1, r2, r3, r3; udiv r1, r0, r0; bx lr", 4, 1 + 1 + 7 + 3),
        # gcc uses a call instruction as a long jump on this core.
        ("cortex-m0plus", "push {lr}; bl 1f; nop; 1: pop {pc}", 3, 2 + 3 + 4),
        ("cortex-m4", COUNTDOWN, 22, 1 + 10 + (9 * 3 + 1) + 3),
        (
            "cortex-m4",
            "ldr r1, [r0]; ldr r2, [r0]; ldr r3, [r2]; ldrd r2, r3, [r0]; bx lr",
            5,
            2 + 1 + 2 + 3 + 3,
        ),
        # Long enough to cross the pages at which QEMU ends its blocks, on an odd halfword.
        ("cortex-m4", "nop; .rept 600; nop.w; .endr; bx lr", 602, 601 + 3),
        ("cortex-m33", "push {r4-r7, lr}; pop {r4-r7, pc}", 2, 6 + 8),
        ("cortex-m55", "vadd.i8 q0, q0, q0; vadd.i8 q0, q0, q0; vmul.i8 q0, q0, q0; bx lr", 4, 2 + 2 + 1 + 1),
        (
            "cortex-m55",
            "push {lr}; movs r1, #5; dls lr, r1;"
            "1: vldrb.8 q0, [r0]; vmlava.s8 r2, q0, q0; le lr, 1b; pop {pc}",
            19,
            3 + (3 + 4 * 2) + 1,
        ),
        ("cortex-a53", "mov x0, #10; 1: subs x0, x0, #1; bne 1b; ret", 22, 22),
    ],
)
def test_measure_follows_timing_tables(name, lines, instructions, cycles, tmp_path):
    measurement = meter.measure(CORES[name], build_assembly_program(CORES[name], tmp_path, lines), "probe")
    assert (measurement.instructions, measurement.cycles) == (instructions, cycles)


def test_measure_calls_handles_recursion_and_tail_calls(tmp_path):
    text = """
    volatile int sink;
    __attribute__((noipa)) void leaf(void) { sink++; }
    __attribute__((noipa)) void descend(int depth) { if (depth) { descend(depth - 1); } leaf(); }
    __attribute__((noipa)) void forward(int depth) { descend(depth); }
    int main(void) { leaf(); descend(0); forward(3); descend(3); return 0; }
    """
    shallow, forwarded, deep = meter.measure_calls(M4, build_program(M4, tmp_path, text), "descend")
    assert forwarded == deep
    assert set(deep.by_function) == {"descend", "leaf"}
    assert deep.by_function["leaf"] == 4 * shallow.by_function["leaf"]


def test_measure_rejects_missing_or_uncalled_function(tmp_path):
    elf = build_program(M4, tmp_path, "int idle(void) { return 7; } int main(void) { return 0; }")
    with pytest.raises(TargetError, match="no function 'oven'"):
        meter.measure(M4, elf, "oven")
    with pytest.raises(TargetError, match="idle was never called"):
        meter.measure(M4, elf, "idle")


@pytest.mark.parametrize("cpu", ["m3", "m4", "m55"])
def test_measure_matches_independent_profiler(cpu, shared, tmp_path):
    write_firmware(tmp_path, build_random_network(3, (6, 7, 3), blocks=3), f"cortex-{cpu}")
    firmware = EmulatedFirmware(tmp_path, "model", CORES[f"cortex-{cpu}"])
    command = [sys.executable, shared / "tools" / "cortex_meter.py", "--cpu", cpu, "--function", "model_run"]
    with firmware.prepare_command_directory() as directory:
        expected = json.loads(subprocess.check_output([*command, firmware.elf], cwd=directory))
    actual = firmware.measure()
    assert (actual.instructions, actual.cycles) == (expected["instructions"], expected["modelled_cycles"])
