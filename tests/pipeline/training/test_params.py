"""The learning rate schedule, and the batch size on small data sets."""

import pytest

from pipeline.training.params import XeParams


@pytest.mark.parametrize(
    ("example_count", "batch_size"), [(50_000, 128), (6400, 128), (1600, 32), (100, 2), (40, 1)]
)
def test_min_epoch_steps_reduces_the_batch_size_and_the_learning_rate(example_count, batch_size):
    params = XeParams(batch_images=128, min_epoch_steps=50, learning_rate=0.001)
    scaled = params.scale_to_data(example_count)
    assert scaled.batch_images == batch_size
    assert scaled.learning_rate == pytest.approx(0.001 * (batch_size / 128) ** 0.5)


@pytest.mark.parametrize(
    ("epoch", "epoch_fraction", "expected"),
    [(1, 0.5, 0.5), (1, 1, 1), (2, 1, 0.5 + 0.5**1.5), (3, 1, 0.5), (5, 1, 0)],
)
def test_learning_rate_has_linear_warmup_then_cosine_decay(epoch, epoch_fraction, expected):
    params = XeParams(
        learning_rate=1, warmup_epochs=1, cosine_epochs=5, max_epochs=3, rate_factors=[1]
    )
    assert params.compute_learning_rate(epoch, epoch_fraction) == pytest.approx(expected)
