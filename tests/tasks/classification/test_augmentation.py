import pytest
import torch
from torchvision.transforms.v2 import functional as transforms

from simmer.tasks.classification.training.augmentation import (
    RANDOM_PARAM_COUNT,
    Augmentation,
    erase_randomly,
    mix_up,
    perturb_params,
    warp,
)
from simmer.training.color import jitter_color


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randint(256, (6, 12, 16, 3), dtype=torch.uint8)


def test_default_augmentation_is_identity(images):
    assert torch.allclose(
        Augmentation()(images, torch.rand(6, RANDOM_PARAM_COUNT)), images.float(), atol=1e-2
    )


def test_warp_flips_and_shifts_by_integer_pixels(images):
    views = warp(images, torch.tensor([[-1.0, 1.0]] * 6), torch.tensor([[0.0, 2 * 3 / 12]] * 6))
    assert torch.allclose(views[:, :9], images.flip(2)[:, 3:].float(), atol=1e-2)


def test_shifted_views_are_not_blurred_even_under_autocast(images):
    with torch.autocast("cpu", torch.bfloat16):
        views = Augmentation(shift=0.3, flip=True)(images, torch.rand(6, RANDOM_PARAM_COUNT))
    assert torch.allclose(views, views.round(), atol=1e-2)
    assert not torch.allclose(views, images.float(), atol=1)


def test_equal_params_give_equal_views_at_another_size():
    torch.manual_seed(0)
    coarse, params = 255 * torch.rand(8, 3, 3, 3), torch.rand(8, RANDOM_PARAM_COUNT)
    small, large = (transforms.resize(coarse, [side, side]).permute(0, 2, 3, 1) for side in (32, 64))
    augment = Augmentation(zoom=0.4, shift=0.1, flip=True, color=0.2)
    shrunk = augment(large, params).view(8, 32, 2, 32, 2, 3).mean(dim=(2, 4))
    assert (
        (augment(small, params) - shrunk).abs().mean()
        < 3
        < (augment(small, perturb_params(params)) - shrunk).abs().mean()
    )


def test_brightness_agrees_with_torchvision(images):
    views = jitter_color(images, torch.tensor([[1.0, 0.5, 0.5]] * 6), strength=0.25)
    expected = 255 * transforms.adjust_brightness(images.permute(0, 3, 1, 2) / 255, 1.25)
    assert torch.allclose(views, expected.permute(0, 2, 3, 1), atol=1e-2)


def test_random_erasing_fills_one_box_in_selected_images():
    views = erase_randomly(
        torch.zeros(2, 8, 8, 1), torch.tensor([[0.5, 0.5, 1.0, 0.1], [0.5, 0.5, 1.0, 0.9]]), 0.5
    )
    assert (views[0, 2:6, 2:6] == 127).all() and views.count_nonzero() == 16


def test_mixup_mixes_in_previous_row():
    assert mix_up(torch.eye(3), torch.tensor([0.0, 0.25, 0.5])).tolist() == [
        [1, 0, 0],
        [0.25, 0.75, 0],
        [0, 0.5, 0.5],
    ]
