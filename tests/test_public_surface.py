"""Pins the names, result keys and planned costs that users depend on.

This file uses only public names and no support module, so that renaming anything else leaves it unchanged.
Names and keys may be added to the product; none that is listed here may be removed.
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import simmer
from simmer.budget import Budget, Cost
from simmer.codegen.planner import plan
from simmer.cores import CORES, core_named
from simmer.data.sources import load_data
from simmer.graph.storage import load_model
from simmer.reduction.attach import attach
from simmer.reduction.design import Design
from simmer.reduction.pod import pod
from simmer.search.widths import Sizer

MODEL_DIRECTORY = Path(__file__).resolve().parents[1] / "models"

# Parameters before `*` keep their positions; those after it are documented only as keywords.
SIGNATURES = """
simmer:demo(out)
simmer:inspect(model)
simmer:train(model, data, out)
simmer:reduce(model, data, out)
simmer:compile(model, data, out)
simmer:verify(folder, data)
simmer:predict(folder, pictures)
simmer.budget:Budget(flash_bytes, ram_bytes, cycles)
simmer.budget:Cost(flash_bytes, ram_bytes, cycles)
simmer.cores:core_named(name)
simmer.models:vgg16(num_classes)
simmer.models:ssd300(num_classes)
simmer.graph.storage:load_model(path)
simmer.graph:Graph(nodes, outputs)
simmer.graph:Node(name, operator, inputs, shape, quantization)
simmer.graph:Quantization(scale, zero_point, dtype)
simmer.data.sources:load_data(source)
simmer.data.pictures:read_picture(path, channels)
simmer.data.resize:fit(pictures, size)
simmer.reduction.channels:slim(graph, widths, snapshots)
simmer.reduction.channels_snapshots:Snapshots(teacher, pictures, device)
simmer.search.widths:Sizer(graph, core)
simmer.search.widths:Sizer.fit(self, budget)
simmer.reduction.pod:pod(batches, rank)
simmer.reduction.layers:Projection(basis)
simmer.reduction.layers:Projection.standardize(self, z)
simmer.reduction.layers:hosvd(batches, ranks)
simmer.reduction.layers:Hosvd()
simmer.reduction.pce:PCE(inputs, classes)
simmer.reduction.pce:PCE.fit(self)
simmer.reduction.fnn:FNN(inputs, classes, width, depth)
simmer.reduction.fnn:FNN.fit(self, z, labels)
simmer.reduction.active:loss_gradients(post, features, labels)
simmer.reduction.active:active_subspace(gradients, rank)
simmer.reduction.active:active_neurons(eigenvalues)
simmer.reduction.attach:attach(premodel, design, split, classes, device)
simmer.reduction.design:Design()
simmer.quantize.convert:quantize(graph, batches, *, keep, add_layers)
simmer.quantize.aware:FakeQuantized()
simmer.quantize.aware:FakeQuantized.to_int8_graph(self)
simmer.quantize.reference:run(graph, batch)
simmer.codegen.planner:plan(graph, core, budget)
simmer.targets.device:EmulatedFirmware(folder, name, core, *, flags, compiler)
simmer.targets.device:EmulatedFirmware.cost(self)
simmer.targets.device:EmulatedFirmware.measure(self)
simmer.targets.device:EmulatedFirmware.measure_steps(self)
simmer.targets.device:EmulatedFirmware.run(self, batch)
simmer.targets.device:EmulatedFirmware.detect(self, batch)
simmer.targets.device:EmulatedFirmware.trace(self, sample)
simmer.targets.host:HostFirmware(folder, name)
simmer.targets.host:HostFirmware.run(self, batch)
simmer.targets.host:HostFirmware.detect(self, batch)
simmer.targets.host:HostFirmware.trace(self, sample)
simmer.targets.toolchain:build()
simmer.targets.emulator:run()
simmer.targets.meter:measure()
"""

OPERATOR_FIELDS = {
    "Input Reshape": "shape",
    "Constant": "value",
    "Linear Polynomial": "weight bias weight_scale clamp",
    "Conv": "weight bias weight_scale clamp stride padding dilation groups",
    "BatchNorm": "weight bias mean variance epsilon",
    "Affine": "scale shift",
    "MaxPool AveragePool": "window stride padding clamp",
    "Mean": "axes keep_dims",
    "Add Mul": "clamp",
    "Softmax": "beta",
    "Requantize": "",
    "Activation": "function alpha table clamp",
    "Concat": "axis",
    "Pad": "amounts value",
    "Transpose": "order",
    "Slice": "start size step",
    "Foreign": "name onnx_model shape",
}

NETWORK_OPTIONS = {"mean": "0.5", "std": "0.25", "size": "16"}
BUDGET_OPTIONS = {"flash": "1MiB", "ram": "64KiB", "cycles": "9M", "clock": "80MHz", "latency": "100ms"}
FIRMWARE_OPTIONS = {"target": "host", "name": "oven", **BUDGET_OPTIONS}
METHOD_OPTIONS = {"cut": 1, "rank": 4, "reduction": "pod", "head": "fnn", "head_depth": 1, "head_width": 8}
JOB_OPTIONS = {"data": "absent.npz", "out": "out.simmer", "seed": 1, "device": "cpu"}
TRAINING_OPTIONS = {"weights": "absent.pt", "epochs": 1, "time": "1min", **NETWORK_OPTIONS, **JOB_OPTIONS}
VERIFY_OPTIONS = {"samples": 2, "min_accuracy": "85%", "junit": "checks.xml", "port": "absent", "baud": 9600}
# Each command's positional arguments and options. Every input path is missing, so no work starts.
COMMANDS = {
    "demo": ([], {"target": "host", **JOB_OPTIONS}),
    "inspect": (["absent.py:Net"], {"weights": "absent.pt", "target": "host", **NETWORK_OPTIONS}),
    "train": (["absent.py:Net"], TRAINING_OPTIONS),
    "reduce": (["absent.py:Net"], TRAINING_OPTIONS | FIRMWARE_OPTIONS | METHOD_OPTIONS),
    "compile": (
        ["absent.py:Net"],
        {"weights": "absent.pt"} | NETWORK_OPTIONS | JOB_OPTIONS | FIRMWARE_OPTIONS,
    ),
    "verify": (["absent"], {"data": "absent.npz"} | BUDGET_OPTIONS | VERIFY_OPTIONS),
    "predict": (["absent", "absent.png"], {"split": "litert", "draw": "drawings", "min_score": 0.5}),
}
OPTION_VALUES = {
    "reduce": {"reduction": ("pod", "as", "hosvd"), "head": ("fnn", "pce")},
    "predict": {"split": ("onnxruntime", "litert")},
}

# Each table maps the dotted path of an object, through any lists, to the keys that the object must have.
COST_KEYS = "flash_bytes ram_bytes cycles"
VERIFY_KEYS = {
    "": f"name target macs {COST_KEYS} costs_measured cycle_model clock_hz milliseconds test_pictures",
    "budget": COST_KEYS,
    "parity": "mismatches samples inputs first_layer checked",
    "checks": "kind name status detail",
    "agreement": "samples layer_errors",
}
REPORT_KEYS = {
    "": "simmer seed labels warnings files model_sha256 data_fingerprint",
    "input": "shape scale zero_point dtype",
    "plan": f"{COST_KEYS} arena_bytes stack_bytes shared_flash_bytes",
    "plan.layers": "name operator fused shape kernel macs flash_bytes cycles step calls",
    "plan.arena": "name kind offset bytes",
    "alternatives": f"label {COST_KEYS}",
}
REDUCE_KEYS = {"": "cut", "float_bytes": "teacher premodel reduction head"}
CLASSIFIER_KEYS = {"": "confusion", "accuracy": "teacher epoch0 float int8", "agreement": "top1"}
FIXED_CUT_KEYS = {
    "": "epochs reduction head epoch0_seconds distillation_seconds",
    "spectrum": "reduction rank singular_values energy_kept",
    "active_neurons": "cut layer neurons active samples",
}
SEARCH_KEYS = {"search": "budget binds", "search.candidates": f"description epochs chosen {COST_KEYS}"}
DETECTOR_KEYS = {"": "ap_by_class map50_method", "map50": "teacher epoch0 float int8"}
# `verify --port` needs an emulated board, so the tests of the examples check this table.
BOARD_KEYS = {"board": "cycles most_cycles port baud repeated_frames"}
INSPECT_KEYS = {
    "": f"target quantized input labels parameters macs {COST_KEYS} least_ram_bytes not_on_device",
    "layers": "name operator shape parameters macs",
    "cuts": f"cut layer shape macs {COST_KEYS} least_ram_bytes",
}
LAYOUT_KEYS = {"": "arena_bytes input steps fused", "outputs": "name offset size shape dtype"}

# The flash and RAM limits of each model's recipe. The recipes' cycle limits hold only for their own target.
RECIPE_BUDGETS = {
    "cifar10-small": Budget(71_680, 17_920),
    "cifar10-large": Budget(260_096, 64_512),
    "plate": Budget(262_144, 131_072),
    "cat-dog": Budget(1_048_576, 327_680),
}
PLANNED_COSTS = {
    "cifar10-small": {
        "cortex-m0plus": Cost(69_226, 17_920, 32_695_207),
        "cortex-m3": Cost(70_649, 17_908, 16_045_733),
        "cortex-m4": Cost(68_281, 17_908, 8_031_930),
        "cortex-m7": Cost(68_305, 17_912, 8_079_913),
        "cortex-m33": Cost(68_353, 17_908, 8_033_870),
        "cortex-m55": Cost(62_944, 16_668, 1_538_731),
        "cortex-a7": Cost(60_696, 16_636, 3_655_335),
        "cortex-a53": Cost(63_056, 16_576, 3_440_206),
        "host": Cost(63_056, 16_576, 3_440_206),
    },
    "cifar10-large": {
        "cortex-m0plus": Cost(257_745, 62_880, 88_211_832),
        "cortex-m3": Cost(259_224, 62_852, 45_864_576),
        "cortex-m4": Cost(258_573, 62_852, 20_142_451),
        "cortex-m7": Cost(258_597, 62_856, 20_220_337),
        "cortex-m33": Cost(258_645, 62_852, 20_142_154),
        "cortex-m55": Cost(249_940, 58_844, 5_645_478),
        "cortex-a7": Cost(249_036, 58_812, 13_298_436),
        "cortex-a53": Cost(251_476, 58_752, 12_540_109),
        "host": Cost(251_476, 58_752, 12_540_109),
    },
    "plate": {
        "cortex-m0plus": Cost(261_985, 130_044, 669_702_059),
        "cortex-m3": Cost(262_118, 129_748, 347_920_601),
        "cortex-m4": Cost(261_827, 129_672, 193_286_043),
        "cortex-m7": Cost(261_815, 129_664, 214_811_480),
        "cortex-m33": Cost(261_811, 129_672, 192_250_107),
        "cortex-m55": Cost(254_174, 130_620, 180_511_803),
        "cortex-a7": Cost(251_810, 130_728, 246_202_727),
        "cortex-a53": Cost(258_534, 131_056, 186_246_059),
        "host": Cost(258_534, 131_056, 186_238_686),
    },
    "cat-dog": {
        "cortex-m0plus": Cost(1_048_514, 327_676, 1_156_426_968),
        "cortex-m3": Cost(1_048_497, 327_668, 608_101_256),
        "cortex-m4": Cost(1_048_318, 327_672, 275_029_102),
        "cortex-m7": Cost(1_048_572, 327_680, 292_874_851),
        "cortex-m33": Cost(1_048_302, 327_672, 274_757_887),
        "cortex-m55": Cost(1_042_968, 327_676, 39_600_742),
        "cortex-a7": Cost(1_040_480, 327_672, 86_383_780),
        "cortex-a53": Cost(1_048_396, 327_680, 78_427_795),
        "host": Cost(1_048_396, 327_680, 78_413_459),
    },
}


def assert_has_keys(result, *tables):
    for path, keys in (entry for table in tables for entry in table.items()):
        objects = [result]
        for key in filter(None, path.split(".")):
            objects = [parent[key] for parent in objects]
            while objects and isinstance(objects[0], list):
                objects = [item for items in objects for item in items]
        assert objects, f"{path} is empty"
        assert not {key for item in objects for key in keys.split() if key not in item}, path


def get_report(command, *arguments, **options):
    """Return the command's report, whether or not a model trained for one epoch passes its checks."""
    try:
        return command(*arguments, **options)
    except simmer.ParityError as error:
        return error.report


def run_command(*arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "argv", ["simmer", *arguments])
        runpy.run_module("simmer", run_name="__main__")
    return exit_info.value.code or 0


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Write images of colored squares as classification and YOLO data, and train a small teacher."""
    directory, random = tmp_path_factory.mktemp("public_surface"), np.random.default_rng(0)
    images, labels = random.integers(0, 160, (80, 32, 32, 3), np.uint8), np.arange(80) % 2
    for name in ("images", "labels"):
        (directory / "boxes" / name).mkdir(parents=True)
    (directory / "boxes/classes.txt").write_text("red\ngreen\n")
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        left, top = random.integers(0, 20, 2)
        image[top : top + 12, left : left + 12, label] = 255
        Image.fromarray(image).save(directory / f"boxes/images/{index}.png")
        box = f"{label} {(left + 6) / 32} {(top + 6) / 32} 0.375 0.375\n"
        (directory / f"boxes/labels/{index}.txt").write_text(box)
    np.savez(directory / "classes.npz", x=images, y=labels)
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 8, 4, 4), torch.nn.ReLU()]
    for _ in range(2):
        layers += [torch.nn.Conv2d(8, 8, 2, 2), torch.nn.ReLU()]
    module = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(32, 2))
    result = simmer.train(module, directory / "classes.npz", directory / "teacher.simmer", epochs=30)
    assert_has_keys(result, {"": "file macs labels epochs", "accuracy": "float"})
    return directory


@pytest.mark.parametrize("signature", SIGNATURES.strip().splitlines())
def test_public_callable_keeps_its_path_and_parameters(signature):
    path, positional, keywords = re.fullmatch(r"(.*)\(([^*]*)\*?(.*)\)", signature).groups()
    positional, keywords = (re.findall(r"\w+", names) for names in (positional, keywords))
    actual = inspect.signature(pkgutil.resolve_name(path))
    assert list(actual.parameters)[: len(positional)] == positional
    assert set(keywords) <= actual.parameters.keys()
    actual.bind_partial(*positional)
    actual.bind_partial(**dict.fromkeys(positional + keywords))


def test_operators_keep_their_fields():
    for class_names, field_names in OPERATOR_FIELDS.items():
        for class_name in class_names.split():
            fields = dataclasses.fields(pkgutil.resolve_name(f"simmer.graph.operators:{class_name}"))
            assert set(field_names.split()) <= {field.name for field in fields}, class_name


def test_errors_share_a_base_class_and_have_a_report():
    for error_class in (simmer.InputError, simmer.BudgetError, simmer.ParityError):
        assert issubclass(error_class, simmer.SimmerError)
        assert error_class("message").report is None


def test_returned_objects_keep_their_attributes(project):
    split = load_data(project / "classes.npz").train
    images = split.resized(size=(8, 8)).sample(count=3, seed=0).pictures(indices=[0, 2])
    assert images.shape == (2, 8, 8, 3)
    teacher = load_model(project / "teacher.simmer")
    assert (teacher.float_graph.input.shape, teacher.int8_graph) == ((32, 32, 3), None)
    assert Sizer(teacher.float_graph, CORES["cortex-m4"]).fit(Budget(flash_bytes=1 << 20)).widths
    assert pod([torch.eye(6)], rank=2).basis.shape == (6, 2)
    graph = teacher.float_graph
    premodel = type(graph)(graph.nodes[:4], (graph.nodes[3].name,))
    assert attach(premodel, Design(), split, 2, torch.device("cpu")).graph.input.shape == (32, 32, 3)


@pytest.mark.parametrize("command", COMMANDS)
def test_options_are_accepted_as_keywords_flags_and_recipe_keys(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments, options = COMMANDS[command]
    with pytest.raises(simmer.InputError, match="absent"):
        getattr(simmer, command)(*arguments, **options)
    flags = {key.replace("_", "-"): value for key, value in options.items()}
    Path("recipe.toml").write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in flags.items()))
    variants = [[f"--{key}={value}" for key, value in flags.items()], ["--recipe", "recipe.toml", "--json"]]
    for key, values in OPTION_VALUES.get(command, {}).items():
        paths = ["--data=absent.npz", "--out=out"] if command == "reduce" else []
        variants += [[*paths, f"--{key}={value}"] for value in values]
    for variant in variants:
        assert run_command(command, *arguments, *variant) == 2
        assert re.search(r"absent\S* does not exist", capsys.readouterr().err), variant


def test_version_and_cmake_directory_are_printed(capsys):
    assert run_command("--version") == 0
    assert re.match(r"simmer \d+\.\d+", capsys.readouterr().out)
    assert run_command("--cmake-dir") == 0
    assert Path(capsys.readouterr().out.strip(), "SimmerConfig.cmake").is_file()


def test_classifier_results_keep_their_keys(project, tmp_path):
    data, output_directory = project / "classes.npz", tmp_path / "out"
    options = {"cut": 2, "rank": 4, "epochs": 1, "clock": "80MHz", "target": "host"}
    report = get_report(simmer.reduce, project / "teacher.simmer", data, output_directory, **options)
    assert report == json.loads((output_directory / "report.json").read_text())
    assert_has_keys(report, VERIFY_KEYS, REPORT_KEYS, REDUCE_KEYS, CLASSIFIER_KEYS, FIXED_CUT_KEYS)
    assert {"parity on host", "self test", "head alone"} <= {check["name"] for check in report["checks"]}
    file_names = ["model.simmer", "report.json", "report.html"]
    file_names += [f"{stem}.{suffix}" for stem in ("model", "premodel") for suffix in ("onnx", "tflite")]
    file_names += [f"firmware/model{end}" for end in (".c", ".h", "_head.h", "_camera.h", "_agent.h")]
    assert set(file_names) <= set(report["files"])
    assert_has_keys(json.loads((output_directory / "firmware/model_layout.json").read_text()), LAYOUT_KEYS)
    assert_has_keys(get_report(simmer.verify, output_directory, data), VERIFY_KEYS, CLASSIFIER_KEYS)
    assert_has_keys(simmer.inspect(output_directory / "model.simmer"), INSPECT_KEYS)
    (prediction,) = simmer.predict(output_directory, project / "boxes/images/0.png")
    assert_has_keys(prediction, {"": "picture class label confidence scores"})
    options = {"mean": 0.5, "std": 0.5, "target": "host"}
    report = simmer.compile(output_directory / "premodel.tflite", out=tmp_path / "features", **options)
    assert_has_keys(report, {"input": "mean std"})
    (prediction,) = simmer.predict(tmp_path / "features", project / "boxes/images/0.png")
    assert_has_keys(prediction, {"": "picture values scores"})


def test_classifier_search_report_keeps_its_keys(project, tmp_path):
    options = {"flash": "32KiB", "epochs": 1, "clock": "80MHz", "target": "host"}
    report = get_report(
        simmer.reduce, project / "teacher.simmer", project / "classes.npz", tmp_path, **options
    )
    assert_has_keys(report, VERIFY_KEYS, REPORT_KEYS, REDUCE_KEYS, CLASSIFIER_KEYS, SEARCH_KEYS)
    assert_has_keys(report, {"search.candidates": "accuracy"})


def test_detector_results_keep_their_keys(project, tmp_path):
    data, teacher_path, output_directory = project / "boxes", tmp_path / "teacher.simmer", tmp_path / "out"
    result = simmer.train(project / "teacher.simmer", data, teacher_path, epochs=2)
    assert_has_keys(result, {"": "file macs labels epochs metric", "map50": "float"})
    options = {"flash": "64KiB", "cut": 3, "epochs": 1, "clock": "80MHz", "target": "host"}
    report = get_report(simmer.reduce, teacher_path, data, output_directory, **options)
    assert_has_keys(report, VERIFY_KEYS, REPORT_KEYS, REDUCE_KEYS, DETECTOR_KEYS, SEARCH_KEYS)
    assert_has_keys(report, {"": "epochs teacher_epochs metric", "search.candidates": "map50"})
    image_path = data / "images/0.png"
    (prediction,) = simmer.predict(output_directory, image_path, draw=tmp_path / "drawings", min_score=0)
    assert_has_keys(prediction, {"": "picture drawing", "boxes": "label score box"})


@pytest.mark.parametrize("model_name", RECIPE_BUDGETS)
def test_released_model_keeps_its_planned_costs(model_name):
    graph, expected = (
        load_model(MODEL_DIRECTORY / f"{model_name}.simmer").int8_graph,
        PLANNED_COSTS[model_name],
    )
    plans = {name: plan(graph, core_named(name), RECIPE_BUDGETS[model_name]) for name in expected}
    assert {name: core_plan.cost for name, core_plan in plans.items()} == expected
    assert plans["cortex-m4"].describe()["cycles"] == expected["cortex-m4"].cycles
