"""The `demo` source."""

import hashlib
import random

from pipeline.datasets.demo import draw_scene


def test_scene_is_determined_by_its_seed():
    scene = draw_scene(random.Random(1))
    assert scene == draw_scene(random.Random(1))
    assert scene != draw_scene(random.Random(2))
    assert len(set(scene.captions)) == 5


def test_scene_matches_the_recorded_pixels_and_captions():
    scene = draw_scene(random.Random("0/train-0000.png"))
    assert hashlib.sha256(scene.image.tobytes()).hexdigest()[:16] == "c6225bdcba942735"
    assert scene.captions == [
        "A big purple triangle and a tiny red diamond on a black background.",
        "A big purple triangle next to a tiny red diamond.",
        "There is a big purple triangle and a small red diamond in the picture.",
        "A tiny red diamond is near a big purple triangle.",
        "Two shapes on a black background.",
    ]
