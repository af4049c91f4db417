import numpy as np
import pytest
import torch

from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.options import Options
from simmer.pipeline.stages import train_model
from simmer.reduction.fnn import FNN
from simmer.reduction.pce import PCE
from simmer.tasks.classification.training.trainer import ClassifierTrainer
from simmer.training.balance import draw_balanced_indices, sample_by_class
from simmer.training.inference import compute_outputs
from support.tiny_teacher import CPU, build_dataset, build_untrained_graph


def make_imbalanced_data(count=1600):
    """Return data in which one image in 20 is a defect, whose brightness overlaps that of the others."""
    random, labels = np.random.default_rng(0), (np.arange(count) % 20 == 0).astype(int)
    levels = 110 + 20 * labels + random.normal(0, 20, count)
    images = levels[:, None, None, None] + random.normal(0, 5, (count, 12, 12, 3))
    return build_dataset(images.clip(0, 255).astype(np.uint8), labels, ("good", "defect"))


def test_resampling_equalizes_classes_and_only_permutes_balanced_ones():
    labels = np.repeat([0, 1, 3], [80, 8, 2])
    assert np.bincount(labels[draw_balanced_indices(labels)]).tolist() == [30, 30, 0, 30]
    assert sorted(draw_balanced_indices(np.arange(90) % 3)) == list(range(90))


def test_sample_by_class_keeps_rare_classes():
    sample = sample_by_class(make_imbalanced_data().train, 100, seed=0)
    assert np.bincount(sample.labels).tolist() == [60, 40] and len(set(sample.rows)) == 100


@pytest.mark.parametrize("kind", ["fnn", "pce"])
def test_initial_head_recalls_a_rare_class(kind):
    torch.manual_seed(0)
    labels = (torch.arange(2000) % 20 == 0).long()
    z, head = torch.randn(2000, 2) + labels[:, None], FNN(2, 2) if kind == "fnn" else PCE(2, 2)
    if kind == "fnn":
        head.fit(z, labels, step_count=100)
    else:
        head.fit(z, torch.nn.functional.one_hot(labels).float(), labels)
    predictions = head(z).argmax(dim=1)
    assert min((predictions[labels == label] == label).float().mean() for label in (0, 1)) > 0.6


def test_training_recalls_a_rare_class(tmp_path):
    save_model(Model(build_untrained_graph(2)), tmp_path / "network.simmer")
    data = make_imbalanced_data()
    model = train_model(
        ClassifierTrainer, tmp_path / "network.simmer", data, Options(epochs=2), tmp_path
    ).model
    predictions = compute_outputs(model.graph, data.test, CPU).argmax(dim=1).numpy()
    assert min((predictions[data.test.labels == label] == label).mean() for label in (0, 1)) > 0.4


def test_selection_prefers_an_informative_model_to_a_constant_one(tmp_path):
    save_model(Model(build_untrained_graph(2)), tmp_path / "network.simmer")
    trainer = ClassifierTrainer(tmp_path / "network.simmer", make_imbalanced_data(), Options(device="cpu"))

    def evaluate(compute_margins):
        module = torch.nn.Module()
        module.forward = lambda images: compute_margins(images.float().mean(dim=(1, 2, 3))).outer(
            torch.arange(2)
        )
        return trainer.evaluate(trainer.teacher, trainer.data.validation, module)

    constant, informative = evaluate(lambda level: 0 * level - 3), evaluate(lambda level: (level - 120) / 20)
    assert constant.reported_score > 0.9 > informative.reported_score
    assert informative.balanced_score > constant.balanced_score == 0.5
    assert informative.selection_score > constant.selection_score
