import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou

from simmer.data.dataset import Split
from simmer.data.ground_truth import CORNERS, CROWD, KIND, LABEL, PLAIN
from simmer.data.image_store import ImageArray, ImageStore
from simmer.data.resize import resize
from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.graph.decoding import Decoding
from simmer.nn.graph_module import GraphModule
from simmer.tasks.detection.training.augmentation import DetectionAugmentation
from simmer.tasks.detection.training.boxes import Predictions, compute_iou, to_corners
from simmer.tasks.detection.training.heads import HeadBuilder
from simmer.tasks.detection.training.losses import (
    compute_dense_loss,
    compute_detection_loss,
    compute_distillation_loss,
    compute_multibox_loss,
)
from simmer.tasks.detection.training.priors import choose_head_stride, fit_priors, list_input_sizes
from simmer.tasks.detection.training.supervision import crop_objects
from simmer.training.flips import is_flip_invariant
from support.tiny_teacher import build_untrained_graph

CENTERS = torch.cartesian_prod(*[(torch.arange(6) + 0.5) / 6] * 2).flip(1)
PRIORS = functional.pad(CENTERS, (0, 2), value=0.3)
SIGMOID, SOFTMAX = Decoding((((0.3, 0.3),),)), Decoding((((0.3, 0.3),),), True, 0.1, 0.2)
GROUND_TRUTH = torch.tensor([[[1, PLAIN, 0.1, 0.1, 0.5, 0.4], [0, PLAIN, 0.81, 0.81, 0.86, 0.86], [0] * 6]])


def make_zero_maps(decoding):
    return [torch.zeros(1, 6, 6, values, requires_grad=True) for values in (4, 2 + decoding.background)]


def make_split(images, labels):
    store = ImageStore(ImageArray(images), images.shape[1:3], 3, resize)
    return Split(store, np.arange(len(labels)), np.array(labels, np.float32))


def test_iou_matches_torchvision():
    boxes = to_corners(*torch.rand(2, 20, 2, generator=torch.Generator().manual_seed(0)))
    torch.testing.assert_close(compute_iou(boxes[:, None], boxes), box_iou(boxes, boxes))
    torch.testing.assert_close(compute_iou(boxes[:, None], boxes, True), generalized_box_iou(boxes, boxes))


@pytest.mark.parametrize("decoding", [SIGMOID, SOFTMAX])
def test_loss_minimum_detects_each_box_once_at_any_size(decoding):
    maps = make_zero_maps(decoding)
    optimizer = torch.optim.Adam(maps)
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / 300)
        optimizer.zero_grad()
        compute_detection_loss(Predictions(maps, PRIORS, decoding), GROUND_TRUTH).backward()
        optimizer.step()
    with torch.no_grad():
        (actual,) = Predictions(maps, PRIORS, decoding).decode_detections()
    confident = actual[actual[:, 1] > 500]
    confident = confident[np.argsort(-confident[:, 0])]
    assert confident[:, 0].tolist() == [1, 0]
    np.testing.assert_allclose(confident[:, 2:] / 4096, GROUND_TRUTH[0, :2, CORNERS], atol=0.02)


def test_multibox_loss_matches_hand_calculation():
    ground_truth = torch.tensor([[[0, PLAIN, *to_corners(PRIORS[14, :2] + 0.015, PRIORS[14, 2:])]]])
    loss = compute_multibox_loss(Predictions(make_zero_maps(SOFTMAX), PRIORS, SOFTMAX), ground_truth)
    # One match is off by half a step in x and y. It and three negatives have three equal class scores.
    assert loss.item() == pytest.approx(2 * 0.5**2 / 2 + 4 * np.log(3), rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "decoding"), [(compute_dense_loss, SIGMOID), (compute_multibox_loss, SOFTMAX)]
)
def test_loss_ignores_crowds_and_penalizes_background(loss, decoding):
    crowd, empty = torch.tensor([[[0, CROWD, 0, 0, 1, 1.0]]]), torch.zeros(1, 1, 6)
    assert loss(Predictions(make_zero_maps(decoding), PRIORS, decoding), crowd) == 0
    assert 0 < loss(Predictions(make_zero_maps(decoding), PRIORS, decoding), empty) < 100


def test_distillation_loss_is_zero_only_for_teacher_outputs():
    maps = list(torch.randn(2, 1, 6, 6, 4, generator=torch.Generator().manual_seed(0)))
    teacher = Predictions(maps, PRIORS, SIGMOID)
    assert compute_distillation_loss(teacher, teacher) < 1e-5
    for other in ([maps[0] + 0.3, maps[1]], [maps[0], maps[1] + 1]):
        assert compute_distillation_loss(Predictions(other, PRIORS, SIGMOID), teacher) > 0.1


@pytest.mark.parametrize("mosaic", [0.0, 1.0])
def test_augmentation_moves_boxes_with_their_pixels(mosaic):
    torch.manual_seed(0)
    images, ground_truth = torch.zeros(6, 60, 90, 3, dtype=torch.uint8), torch.zeros(6, 1, 6)
    for index in range(6):
        images[index, 6 : 30 + 3 * index, 9:45, index % 3] = 255
        ground_truth[index, 0] = torch.tensor([index % 3, PLAIN, 0.1, 0.1, 0.5, 0.5 + index / 20])
    views, view_boxes = DetectionAugmentation((80, 96), mosaic=mosaic, color=0.0)(images, ground_truth)
    painted = torch.zeros_like(views, dtype=torch.bool)
    for view, boxes in zip(painted, view_boxes, strict=True):
        for box in boxes[boxes[:, KIND] > 0]:
            left, top, right, bottom = (box[CORNERS] * torch.tensor([96, 80, 96, 80])).round().int()
            view[top:bottom, left:right, int(box[LABEL])] = True
    colored = views > 135
    assert (painted & colored).sum() / (painted | colored).sum() > 0.93
    assert ((view_boxes[..., KIND] > 0).sum() > 6) == bool(mosaic)


@pytest.mark.parametrize("size", [(6, 8), (5, 9)])
def test_upsampling_by_copies_is_nearest_neighbor(size):
    builder = GraphBuilder()
    layers = HeadBuilder(builder.finish(builder.add("map", ops.Input((3, 4, 5)))), seed=0)
    source = torch.rand(2, 3, 4, 5)
    actual = GraphModule(layers.graph.finish(layers.add_upsampling("up", "map", size)))(source)
    expected = functional.interpolate(source.permute(0, 3, 1, 2), scale_factor=2).permute(0, 2, 3, 1)
    assert actual.shape[1:3] == size
    torch.testing.assert_close(actual[:, :, :8], expected[:, : size[0]])


def test_priors_size_and_stride_come_from_the_boxes():
    images = np.zeros((2, 480, 640, 3), np.uint8)
    small = make_split(images, [[[0, PLAIN, 0, 0, 0.04, 0.05]], [[0, PLAIN, 0, 0, 0.16, 0.2]]])
    large = make_split(images, [[[0, PLAIN, 0, 0, 0.5, 0.5]]] * 2)
    np.testing.assert_allclose(fit_priors(small), [(0.08, 0.1)], rtol=1e-5)
    np.testing.assert_allclose(fit_priors(small, 2), [(0.04, 0.05), (0.16, 0.2)], rtol=1e-5)
    assert (list_input_sizes(small)[0], list_input_sizes(large)[0]) == ((224, 320), (160, 224))
    assert (choose_head_stride(small, (224, 320)), choose_head_stride(large, (160, 224))) == (8, 16)


@pytest.mark.parametrize("is_directional", [True, False])
def test_flip_test_on_crops_detects_mirrored_classes(is_directional):
    images = np.random.default_rng(0).integers(0, 50, (40, 16, 16, 3), np.uint8)
    images[::2, :4], images[1::2, -4:] = 255, 255
    labels = [[[index % 2, PLAIN, 0, 0, 1, 1]] for index in range(40)]
    crops = crop_objects(make_split(images.swapaxes(1, 2) if is_directional else images, labels), 100)
    assert (
        is_flip_invariant(crops, crops.select_rows(slice(2)), build_untrained_graph(), torch.device("cpu"))
        != is_directional
    )
