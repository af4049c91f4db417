"""Models whose runtimes have different ABI versions can be linked into one program."""

import hashlib
import re

import pytest

from simmer.codegen import runtime_files
from simmer.cores import CORES
from simmer.targets import emulator, toolchain
from simmer.targets.tools import BuildError, TargetError
from support.firmware import write_firmware
from support.graphs import RandomNetwork
from support.sample_models import run_command

INTERFACE_DIGESTS = {1: "a2b0a80869685f32"}
"""The digest of the declarations for each ABI version. Add entries; never change a released one."""
VERSION_DEFINITION = re.compile(r"(#define SIMMER_ABI_VERSION) (\d+)")
MAIN = """
#include "fridge.h"
#include "oven.h"
static uint8_t arena[OVEN_ARENA_BYTES + FRIDGE_ARENA_BYTES] __attribute__((aligned(16)));
int main(void) { return oven_self_test(arena, sizeof arena) || fridge_self_test(arena, sizeof arena); }
"""


def compute_interface_digest(headers):
    """Hash the structs, prototypes and numeric macros, ignoring comments, spacing and prefixed names."""
    declarations = []
    for header in headers:
        text = re.sub(r"/\*.*?\*/", "", VERSION_DEFINITION.sub("", header), flags=re.DOTALL)
        declarations += re.findall(r"^#define \w+ +\d\w*", text, re.MULTILINE)
        declarations += re.findall(
            r"^(?:typedef )?struct[^;{]*\{.*?^\}[^;]*;", text, re.MULTILINE | re.DOTALL
        )
        declarations += re.findall(r"^\w[^;{}#]*;", text, re.MULTILINE)
    normalized = sorted(re.sub(r"\b(simmer|SIMMER)_\w+|\s", "", each) for each in declarations)
    return hashlib.sha256("\n".join(normalized).encode()).hexdigest()[:16]


def read_shared_headers():
    """Return the text of every header that the runtime's `.c` files include directly."""
    sources = (
        path.read_text() for name, path in runtime_files.list_runtime_files().items() if name.endswith(".c")
    )
    included = {name for text in sources for name in re.findall(r'#include "(\w+\.h)"', text)}
    paths = runtime_files.list_runtime_files()
    names = runtime_files.collect_sources(included)
    return [paths[name].read_text() for name in names if "arch" not in paths[name].parts[-3:]]


def test_changed_declarations_have_new_abi_version():
    digest = compute_interface_digest(read_shared_headers())
    assert INTERFACE_DIGESTS.get(runtime_files.get_abi_version()) == digest, (
        f"increment SIMMER_ABI_VERSION, and add it to INTERFACE_DIGESTS with the digest {digest}"
    )


@pytest.mark.parametrize(
    ("old", "new"), [("uint32_t row_bytes;", "uint16_t row_bytes;"), ("int end_row);", "int end_row, int);")]
)
def test_digest_detects_changed_declaration(old, new):
    headers = read_shared_headers()
    changed = [text.replace(old, new) for text in headers]
    assert compute_interface_digest(changed) != compute_interface_digest(headers)


def test_every_exported_symbol_has_abi_version(tmp_path):
    sources = [path for name, path in runtime_files.list_runtime_files().items() if name.endswith(".c")]
    objects = toolchain.compile_objects(
        CORES["cortex-m55"], sources, runtime_files.INCLUDE_DIRECTORIES, tmp_path, ["-O0"]
    )
    symbols = re.findall(r"^\w+ [A-Z] (\w+)$", run_command("arm-none-eabi-nm", *objects), re.MULTILINE)
    assert len(symbols) >= len(sources)
    assert [name for name in symbols if not name.endswith(f"_abi{runtime_files.get_abi_version()}")] == []


def run_two_models(directory, version_increment, flags):
    """Run two models' self-tests in one program. With `version_increment`, one has other struct layouts."""
    for name in ("oven", "fridge"):
        network = RandomNetwork((6, 6, 8))
        network.add(network.conv(8), network.conv(8))
        write_firmware(directory / name, network.finish(), name=name)
    if version_increment is not None:
        abi_header = directory / "fridge/simmer_abi.h"
        struct_header = directory / "fridge/simmer_elementwise.h"
        version = runtime_files.get_abi_version() + version_increment
        abi_header.write_text(VERSION_DEFINITION.sub(rf"\1 {version}", abi_header.read_text()))
        padded_field = "const int8_t *b __attribute__((aligned(8)));"
        source = directory / "fridge/fridge.c"
        source.write_text(re.sub(r"(SIMMER_ABI_VERSION !=) \d+", rf"\1 {version}", source.read_text()))
        struct_header.write_text(struct_header.read_text().replace("const int8_t *b;", padded_field))
    (directory / "main.c").write_text(MAIN)
    sources = [directory / "main.c", *sorted(directory.glob("*/*.c"))]
    core, includes = CORES["cortex-m4"], [directory / "oven", directory / "fridge"]
    emulator.run(core, toolchain.build(core, sources, includes, directory / "main.elf", flags), timeout=10)


def test_models_with_different_abi_versions_both_run(tmp_path):
    run_two_models(tmp_path, 1, ())


def test_changed_struct_without_new_version_fails_to_run(tmp_path):
    with pytest.raises(TargetError) as error:
        run_two_models(tmp_path, 0, ())
    assert not isinstance(error.value, BuildError)


def test_models_with_equal_microkernels_link_under_lto(tmp_path):
    run_two_models(tmp_path, None, ["-flto"])


def test_model_rejects_runtime_files_of_another_version(tmp_path):
    network = RandomNetwork((6, 6, 8))
    write_firmware(tmp_path, network.finish(network.conv(8)))
    header = tmp_path / "simmer_abi.h"
    header.write_text(VERSION_DEFINITION.sub(r"\1 0", header.read_text()))
    assert "needs Simmer's runtime ABI" in run_command(
        "cc", "-fsyntax-only", tmp_path / "model.c", status=None
    )
