"""Compares each core's record with what its compiler reports."""

import re

import pytest

from simmer.cores import CORES
from simmer.targets.tools import run_tool


@pytest.mark.parametrize("name", [name for name, core in CORES.items() if core.triple])
def test_core_capabilities_match_predefined_macros(name):
    core = CORES[name]
    output = run_tool([core.get_tool("gcc"), *core.compiler_flags, "-dM", "-E", "-"], "listing macros")
    macros = dict(re.findall(r"#define (\w+) (.*)", output))
    assert core.pointer_bytes == int(macros["__SIZEOF_POINTER__"])
    assert core.vector_bytes == (16 if {"__ARM_NEON", "__ARM_FEATURE_MVE"} & macros.keys() else 0)
    assert core.has_dsp == ("__ARM_FEATURE_DSP" in macros and "__ARM_NEON" not in macros)
    assert core.has_divide == ("__ARM_FEATURE_IDIV" in macros)
    assert core.has_unaligned_access == ("__ARM_FEATURE_UNALIGNED" in macros)
