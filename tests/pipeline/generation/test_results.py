"""The type of `image_id` in a results file."""

import pytest

from pipeline.generation.results import infer_id_type


@pytest.mark.parametrize(
    ("image_ids", "expected"),
    [(["1", "581929"], int), (["1", "007"], str), (["1", "2.jpg"], str), (["9" * 16], str)],
)
def test_ids_are_integers_only_if_every_id_round_trips(image_ids, expected):
    assert infer_id_type(image_ids) is expected
