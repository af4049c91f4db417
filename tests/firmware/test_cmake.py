"""Builds a CMake project with each way of including Simmer."""

import os
import re
import shutil
import sys
import tomllib
import zipfile

import numpy as np
import pytest

from simmer.cores import CORES
from simmer.graph.storage import save_model
from support.firmware import write_firmware
from support.sample_models import ROOT, build_classifier, compute_reference_scores, run_command

MAIN = """
#include <stdio.h>
#include <string.h>

static uint8_t arena[1 << 16] __attribute__((aligned(16)));

#define PRINT_SCORES(name, NAME) \\
    memset(name##_input(arena), 99, NAME##_INPUT_BYTES); \\
    name##_run(arena, sizeof arena); \\
    for (int i = 0; i < NAME##_OUTPUT_BYTES; i++) printf("%d ", name##_output(arena, 0)[i]);
"""


def write_project(directory, lines, names=("oven",), source="main.c"):
    language = "C" if source.endswith(".c") else "C CXX"
    headers = "".join(f'#include "{name}{part}.h"\n' for name in names for part in ("", "_agent", "_camera"))
    calls = " ".join(f"PRINT_SCORES({name}, {name.upper()})" for name in names)
    (directory / source).write_text(f"{headers}{MAIN}\nint main(void) {{ {calls} return 0; }}\n")
    (directory / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.21)\nproject(user {language})\n{lines}\n"
        f"add_executable(user {source})\ntarget_link_libraries(user {' '.join(names)})\n"
        "target_compile_options(user PRIVATE -Wall -Wextra -Werror)\n"
    )


def configure_project(directory, *options, **run_options):
    return run_command("cmake", "-S", directory, "-B", directory / "the build", *options, **run_options)


def build_project(directory, **run_options):
    return run_command("cmake", "--build", directory / "the build", **run_options)


def assert_runs(directory, *models):
    expected = [
        compute_reference_scores(model, np.full(model.graph.input.shape, 99, np.uint8)) for model in models
    ]
    assert (
        list(map(int, run_command(directory / "the build/user").split())) == np.concatenate(expected).tolist()
    )


def test_add_model_recompiles_after_nested_data_file_changes(tmp_path):
    save_model(build_classifier(), tmp_path / "oven.simmer")
    (image_path := tmp_path / "photos [1]/test/bread/0.png").parent.mkdir(parents=True)
    image_path.touch()
    # This wrapper drops the last argument, --data, so that the directory needs no real images.
    (wrapper_path := tmp_path / "simmer").write_text('#!/bin/bash\nexec simmer "${@:1:$#-1}"\n')
    wrapper_path.chmod(0o755)
    model = 'simmer_add_model(oven MODEL oven.simmer TARGET host DATA "photos [1]")'
    write_project(tmp_path, f'find_package(Simmer REQUIRED HINTS "{ROOT}/cmake")\n{model}')
    configure_project(tmp_path, "-G", "Ninja", f"-DSIMMER_EXECUTABLE={wrapper_path}")
    assert "parity on host" in build_project(tmp_path)
    assert "parity on host" not in build_project(tmp_path)
    os.utime(image_path, (0, 0))
    assert "parity on host" in build_project(tmp_path)


def test_add_subdirectory_rebuilds_model_with_special_characters_in_path(tmp_path):
    path = tmp_path / """it's a "model"; $(touch injected) ${HOME} @name@ \\ #[é].simmer"""
    first, second = build_classifier(), build_classifier(1, has_add=True)
    save_model(first, path)
    model = f"simmer_add_model(oven MODEL [=[{path.name}]=] TARGET host RAM 1MiB)"
    write_project(tmp_path, f'add_subdirectory("{ROOT}" simmer)\n{model}')
    configure_project(tmp_path, "-G", "Unix Makefiles")
    assert "RAM budget" in build_project(tmp_path)
    assert_runs(tmp_path, first)
    assert "Building" not in build_project(tmp_path)

    added = tmp_path / "the build/oven.simmer.dir/out/firmware/simmer_add.c"
    assert not added.exists()
    save_model(second, path)
    os.utime(path, (0, 0))
    build_project(tmp_path)
    assert added.exists()
    assert_runs(tmp_path, second)

    path.write_bytes(b"corrupt")
    assert "simmer: " in build_project(tmp_path, status=None)
    assert not list(tmp_path.rglob("injected"))


@pytest.fixture
def repository(tmp_path_factory, monkeypatch):
    """Return a git repository with the CMake package and the runtime, on the branch "release"."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)  # Inside a git hook they name the checkout.
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    directory = tmp_path_factory.mktemp("repository")
    shutil.copy(ROOT / "CMakeLists.txt", directory)
    for name in ("cmake", "runtime_c"):
        shutil.copytree(ROOT / name, directory / name)
    for command in ("init -b release", "add .", "-c user.name=Test -c user.email= commit -m Release"):
        run_command("git", *command.split(), cwd=directory)
    return directory


def test_fetch_content_builds_two_models_from_cpp_with_clang(repository, tmp_path):
    oven, fridge, updated = (
        build_classifier(),
        build_classifier(1, has_add=True),
        build_classifier(2, shape=(7, 9, 1)),
    )
    save_model(oven, tmp_path / "oven.simmer")
    write_firmware(tmp_path / "firmware [1]", fridge.graph, name="fridge")
    lines = f"""include(FetchContent)
        FetchContent_Declare(Simmer GIT_REPOSITORY "{repository}" GIT_TAG release)
        FetchContent_MakeAvailable(Simmer)
        simmer_add_model(oven MODEL oven.simmer TARGET host)
        simmer_add_model(fridge FIRMWARE "firmware [1]")"""
    write_project(tmp_path, lines, ("oven", "fridge"), "main.cpp")
    configure_project(
        tmp_path, "-G", "Ninja", "-DCMAKE_C_COMPILER=clang-19", "-DCMAKE_CXX_COMPILER=clang++-19"
    )
    build_project(tmp_path)
    assert_runs(tmp_path, oven, fridge)
    assert "Building" not in build_project(tmp_path)
    save_model(updated, tmp_path / "oven.simmer")
    build_project(tmp_path)
    assert_runs(tmp_path, updated, fridge)


def test_find_package_uses_installed_runtime(tmp_path):
    toolchain = ROOT / "cmake/toolchains/cortex-m4.cmake"
    run_command("cmake", "-S", ROOT, "-B", tmp_path / "simmer", "-G", "Ninja", "--toolchain", toolchain)
    run_command("cmake", "--build", tmp_path / "simmer")
    assert "v7E-M" in run_command("arm-none-eabi-readelf", "-A", tmp_path / "simmer/libsimmer_runtime.a")
    run_command("cmake", "--install", tmp_path / "simmer", "--prefix", tmp_path / "prefix")

    model, version = (
        build_classifier(),
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"],
    )
    write_firmware(tmp_path / "firmware", model.graph, name="oven")
    write_project(
        tmp_path, f"find_package(Simmer {version} EXACT REQUIRED)\nsimmer_add_model(oven FIRMWARE firmware)"
    )
    configure_project(tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    build_project(tmp_path)
    assert_runs(tmp_path, model)


def test_find_package_uses_wheel_and_enforces_budget(tmp_path, monkeypatch):
    run_command(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    package = run_command("simmer", "--cmake-dir").strip()
    assert package == str(tmp_path / "site/simmer/cmake")

    model = build_classifier()
    save_model(model, tmp_path / "oven.simmer")
    lines = (
        "find_package(Simmer REQUIRED)\nsimmer_add_model(oven MODEL oven.simmer TARGET host FLASH ${FLASH})"
    )
    write_project(tmp_path, lines)
    configure_project(tmp_path, "-G", "Ninja", f"-DSimmer_DIR={package}", "-DFLASH=1MiB")
    build_project(tmp_path)
    assert_runs(tmp_path, model)
    configure_project(tmp_path, "-DFLASH=100")
    assert "smallest" in build_project(tmp_path, status=None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("oven", "pass MODEL"),
        ("oven MODEL a FALSH 1", "unknown argument"),
        ("oven FIRMWARE . RAM 1", "FIRMWARE <directory> alone"),
        ("oven FIRMWARE .", "has no oven.c"),
    ],
)
def test_add_model_rejects_invalid_arguments(tmp_path, arguments, message):
    script = tmp_path / "user.cmake"
    script.write_text(f'include("{ROOT}/cmake/SimmerAddModel.cmake")\nsimmer_add_model({arguments})')
    assert message in " ".join(run_command("cmake", "-P", script, status=None, cwd=tmp_path).split())


@pytest.mark.parametrize("name", [name for name, core in CORES.items() if core.triple])
def test_toolchain_file_matches_core_record(name):
    values = re.findall(r'set\(\w+ "?(.*?)"?\)', (ROOT / f"cmake/toolchains/{name}.cmake").read_text())
    assert values == [name, CORES[name].triple, " ".join(CORES[name].compiler_flags)]


@pytest.mark.parametrize(
    ("name", "clang"), [("cortex-m55", "clang-19"), ("cortex-a7", ""), ("cortex-a53", "clang-19")]
)
def test_toolchain_files_compile_and_link(tmp_path, name, clang):
    model, core = build_classifier(), CORES[name]
    write_firmware(tmp_path / "firmware", model.graph, name, name="oven")
    lines = f'find_package(Simmer REQUIRED HINTS "{ROOT}/cmake")\nsimmer_add_model(oven FIRMWARE firmware)'
    write_project(tmp_path, lines, source="main.cpp" if core.memory_map else "main.c")
    linking = "--specs=nosys.specs" if core.memory_map else "-static"
    options = (f"-DSIMMER_CLANG={clang}", f"-DCMAKE_EXE_LINKER_FLAGS={linking}")
    configure_project(
        tmp_path, "-G", "Ninja", "--toolchain", ROOT / f"cmake/toolchains/{name}.cmake", *options
    )
    build_project(tmp_path)
    program = tmp_path / "the build/user"
    assert ("clang version" in run_command(core.get_tool("readelf"), "-p", ".comment", program)) == bool(
        clang
    )
    if core.memory_map:
        assert "MVE" in run_command(core.get_tool("readelf"), "-A", program)
    else:
        expected = compute_reference_scores(model, np.full(model.graph.input.shape, 99, np.uint8))
        assert run_command(*core.emulator_command, program).split() == list(map(str, expected))
