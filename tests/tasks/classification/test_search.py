import re
from dataclasses import replace

import numpy as np
import pytest

from simmer.budget import Budget
from simmer.codegen.pipeline import plan_model
from simmer.data.sources import load_data
from simmer.errors import BudgetError, InputError
from simmer.graph import operators as ops
from simmer.graph.cuts import get_cut_node_name
from simmer.graph.model import Model
from simmer.graph.storage import serialize_model
from simmer.options import Options
from simmer.pipeline.method import Candidate
from simmer.pipeline.stages import reduce_model
from simmer.pipeline.training_plan import TrainingPlan
from simmer.quantize import reference
from simmer.tasks.classification.training.budget_method import BudgetMethod
from simmer.tasks.classification.training.diagnostics import TeacherDiagnostics
from simmer.tasks.classification.training.search_space import SearchSpace
from simmer.tasks.classification.training.topologies import Topology, TopologySpace
from simmer.tasks.classification.training.trainer import ClassifierTrainer
from simmer.training.schedule import Schedule
from support.architectures import (
    FAMILIES,
    build_mobilenet,
    build_resnet,
    build_vgg,
    generate_smooth_images,
    run,
)

SMALL_PLAN = {"candidate_count": 2, "variant_count": 1, "cached_view_count": 1, "head_step_count": 30}
OPTIONS = Options(budget=Budget(24 << 10, 8 << 10), epochs=3, training_plan=SMALL_PLAN, device="cpu")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Return images whose class is their strongest color."""
    images, labels = generate_smooth_images(300) // 2, np.arange(300) % 3
    images[np.arange(300), :, :, labels] += 100
    path = tmp_path_factory.mktemp("data") / "colors.npz"
    np.savez(path, x_train=images[:240], y_train=labels[:240], x_test=images[240:], y_test=labels[240:])
    return load_data(path)


@pytest.fixture(autouse=True)
def accept_untrained_teachers(monkeypatch):
    monkeypatch.setattr(TeacherDiagnostics, "diagnose", lambda _: None)
    monkeypatch.setattr(
        "simmer.tasks.classification.training.trainer.load_source", lambda graph, *_: Model(graph)
    )


def run_search(teacher, data, options, directory):
    result = reduce_model(ClassifierTrainer, teacher, data, options, directory)
    return result.model, result.scores, result.report_fields


def compute_int8_accuracy(model, data):
    graph = model.int8_graph
    logits = reference.run(graph, data.test.resized(graph.input.shape[:2]).pictures(slice(None)))
    return (logits[graph.outputs[0]].argmax(axis=1) == data.test.labels).mean()


def require_feasible(teacher, data, options):
    ClassifierTrainer(teacher, data, options).choose_method()


def make_method(teacher, data):
    trainer = ClassifierTrainer(teacher, data, Options(flip="off", device="cpu"))
    trainer.plan = TrainingPlan(snapshot_image_count=64, head_image_count=200)
    return BudgetMethod(trainer)


@pytest.mark.parametrize("family", FAMILIES)
def test_search_fits_budget_and_learns_from_untrained_teacher(family, data, tmp_path):
    model, scores, fields = run_search(FAMILIES[family](), data, OPTIONS, tmp_path)
    assert OPTIONS.budget.allows(plan_model(model, OPTIONS.core, OPTIONS.budget).cost)
    assert scores["float"] > 0.9
    assert model.cut in model.float_graph and model.cut in model.int8_graph
    candidates = fields["search"]["candidates"]
    assert len({candidate["description"] for candidate in candidates}) == len(candidates) > 2
    (chosen,) = [candidate for candidate in candidates if candidate["chosen"]]
    assert chosen["epochs"] == max(candidate["epochs"] for candidate in candidates) >= 3
    assert all(candidate["flash_bytes"] <= 24 << 10 for candidate in candidates)


@pytest.mark.parametrize(
    ("changes", "description_end"),
    [
        ({"rank": (40,), "reduction": "as", "head": "fnn", "head_width": 7}, "as 40, fnn"),
        ({"rank": (6,), "reduction": "pod", "head": "pce"}, "pod 6, pce"),
        ({"rank": (6, 2, 2), "head": "fnn"}, "hosvd 2x2x6, fnn"),
    ],
)
def test_search_applies_options_to_every_candidate(changes, description_end, data, tmp_path):
    teacher = build_vgg()
    options = replace(OPTIONS, cut=4, size=(16, 16), epochs=0, **changes)
    model, _, fields = run_search(teacher, data, options, tmp_path)
    assert model.cut == get_cut_node_name(teacher, 4)
    assert sum(isinstance(node.operator, ops.Conv) for node in model.float_graph.nodes) == fields["cut"] == 4
    for candidate in fields["search"]["candidates"]:
        assert candidate["description"].startswith("16x16:") and candidate["description"].endswith(
            description_end
        )
        assert candidate["epochs"] == 0


def test_search_rejects_rank_that_no_cut_allows(data):
    with pytest.raises(InputError, match="rank 150"):
        require_feasible(build_vgg(), data, replace(OPTIONS, cut=6, rank=(150,)))


@pytest.mark.parametrize("budget", [Budget(100), Budget(None, 100), Budget(None, None, 100), Budget(1, 1, 1)])
def test_budget_error_names_minimum_feasible_budget(budget, data):
    with pytest.raises(BudgetError) as error:
        require_feasible(build_vgg(), data, replace(OPTIONS, budget=budget))
    min_limits = {name: int(value) for name, value in re.findall(r"--(\w+) (\d+)", str(error.value))}

    def make_options(min_limits: dict[str, int]) -> Options:
        return replace(
            OPTIONS, budget=Budget(min_limits.get("flash"), min_limits.get("ram"), min_limits.get("cycles"))
        )

    require_feasible(build_vgg(), data, make_options(min_limits))
    for name in min_limits:
        with pytest.raises(BudgetError):
            require_feasible(build_vgg(), data, make_options(min_limits | {name: min_limits[name] - 1}))


def test_minimum_budget_gives_accurate_model_that_fits(data, tmp_path):
    with pytest.raises(BudgetError) as error:
        require_feasible(build_mobilenet(), data, replace(OPTIONS, budget=Budget(100)))
    budget = Budget(int(re.search(r"--flash (\d+)", str(error.value))[1]))
    model, _, _ = run_search(build_mobilenet(), data, replace(OPTIONS, budget=budget), tmp_path)
    assert budget.allows(plan_model(model, OPTIONS.core, budget).cost)
    assert compute_int8_accuracy(model, data) > 0.9


def test_search_resumes_to_identical_model(data, tmp_path, monkeypatch):
    directories = [tmp_path / "uninterrupted", tmp_path / "interrupted"]
    expected = run_search(build_vgg(), data, OPTIONS, directories[0])

    def interrupt(self, candidate, schedule, is_final):
        if is_final:
            raise KeyboardInterrupt
        return train(self, candidate, schedule, is_final)

    train = BudgetMethod.train
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BudgetMethod, "train", interrupt)
        run_search(build_vgg(), data, OPTIONS, directories[1])
    monkeypatch.setattr(
        BudgetMethod, "initialize", lambda *_: pytest.fail("a candidate was initialized again")
    )
    resumed = run_search(build_vgg(), data, OPTIONS, directories[1])
    assert serialize_model(resumed[0]) == serialize_model(expected[0])
    assert (resumed[1], resumed[2]["search"]) == (expected[1], expected[2]["search"])


def test_search_without_time_gives_one_untrained_candidate_within_the_default_budget(data, tmp_path):
    result = reduce_model(ClassifierTrainer, build_vgg(), data, Options(time=1e-6, device="cpu"), tmp_path)
    (candidate,) = result.report_fields["search"]["candidates"]
    assert (candidate["epochs"], result.report_fields["epochs"], result.budget) == (0, 0, Budget(1 << 20))
    assert result.budget.allows(plan_model(result.model, OPTIONS.core, result.budget).cost)
    assert result.scores["float"] == result.scores["epoch0"] > 0.9
    assert compute_int8_accuracy(result.model, data) > 0.9


def test_topologies_enlarge_input_only_for_strided_stem():
    def list_sides(teacher):
        return {topology.size[0] for topology, _ in TopologySpace(teacher, Options())}

    assert list_sides(build_vgg(32)) == {16, 24, 32}
    assert list_sides(build_mobilenet(32)) == {16, 24, 32, 48, 64}


def test_training_freezes_unchanged_stem_on_cpu(data, tmp_path):
    method, topology = make_method(build_vgg(), data), Topology((16, 16), "c2_relu")
    head = method.space.heads.get_minimal_config(method.space.get_cut_shape(topology))
    architecture = method.space.build_architecture(topology, head)
    model, _ = method.initialize(architecture, Schedule(30))
    initial = model.graph
    trained = method.train(Candidate(architecture, 0, model, model), Schedule(8), is_final=True)[0].graph
    is_unchanged = {
        node.name: np.array_equal(node.operator.weight, initial[node.name].operator.weight)
        for node in trained.nodes
        if isinstance(node.operator, ops.Conv)
    }
    assert list(is_unchanged.values()) == [True, True, True, False, False, False]


def test_search_starts_with_teacher_topology_if_it_nearly_fits(data):
    space = SearchSpace(build_resnet(), data, OPTIONS)
    assert next(space.iterate_architectures()).config[0] == Topology((16, 16), "c_relu")


def test_initialization_bounds_effect_of_reactivated_channel(data, tmp_path):
    teacher = build_resnet()
    teacher["c2_norm"].operator.bias[0] = -100
    method = make_method(teacher, data)
    graph = method.initialize(next(method.iterate_architectures()), Schedule(30))[0].graph
    images = data.test.pictures(slice(None))
    before = run(graph, images)
    graph["c2_norm"].operator.bias[0] = 0
    assert np.abs(run(graph, images) - before).max() < 5 * np.abs(before).max()


def test_cut_index_ignores_untied_shortcut_convolutions():
    topologies = TopologySpace(build_resnet(), Options(cut=5))
    assert {topology.end for topology, _ in topologies} == {"b_relu"}
    assert isinstance(topologies.build_premodel(topologies.teacher_topology)["widen"].operator, ops.Conv)


@pytest.mark.parametrize("epochs", [0, 3])
def test_candidate_over_budget_after_training_is_pruned(epochs, data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("simmer.search.costs.MARGINS", (-0.1, 0.0, -0.1))
    options = replace(OPTIONS, budget=Budget(24 << 10, 8 << 10, 400_000), cut=4, size=(16, 16), epochs=epochs)
    model, scores, fields = run_search(build_vgg(), data, options, tmp_path)
    assert "channels are pruned" in capsys.readouterr().err
    assert options.budget.allows(plan_model(model, options.core, options.budget).cost)
    assert scores["float"] > 0.9
    (chosen,) = [candidate for candidate in fields["search"]["candidates"] if candidate["chosen"]]
    assert chosen["cycles"] <= 400_000
