"""The `demo` source: generated images of a large and a small shape, with five captions each."""

import math
import random
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from PIL import Image, ImageDraw

from .params import DemoParams

IMAGE_SIZE = 224
SHAPE_COLORS = {
    "red": (220, 35, 35),
    "green": (30, 160, 60),
    "blue": (35, 80, 225),
    "yellow": (245, 215, 25),
    "purple": (150, 50, 190),
}
BACKGROUND_COLORS = {"white": (250, 250, 250), "black": (15, 15, 15), "gray": (135, 135, 135)}
VERTEX_RADII = {
    "circle": [0.9] * 60,
    "diamond": [1.0] * 4,
    "triangle": [1.0] * 3,
    "star": [1.0, 0.42] * 5,
}
"""By shape, the relative distance from the center of each vertex, at evenly spaced angles."""
LARGE_SYNONYMS = ["large", "big"]
SMALL_SYNONYMS = ["small", "little", "tiny"]
CAPTION_TEMPLATES = [
    "A {large} {large_shape} and a {small} {small_shape} on a {background} background.",
    "A {large} {large_shape} next to a {small} {small_shape}.",
    "A {small} {small_shape} is near a {large} {large_shape}.",
    "There is a {large} {large_shape} and a {small} {small_shape} in the picture.",
    "A {background} picture with a {large} {large_shape} and a {small} {small_shape}.",
]
PARTIAL_CAPTION_TEMPLATES = [
    "Two shapes on a {background} background.",
    "A drawing of a {large_shape}.",
    "A {large_shape} and another shape.",
]
"""As in real datasets, some captions omit most of the content."""


class Scene(NamedTuple):
    image: Image.Image
    captions: list[str]


def draw_scene(rng: random.Random) -> Scene:
    """Generate an RGB image of `IMAGE_SIZE` by `IMAGE_SIZE` pixels, and five captions."""
    background = rng.choice(list(BACKGROUND_COLORS))
    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), BACKGROUND_COLORS[background])
    angle = rng.uniform(0, math.tau)
    # The offsets put the shapes on opposite sides of the center, so that they do not overlap.
    large_shape = _draw_shape(image, rng, angle, offset=42, radius=62)
    small_shape = _draw_shape(image, rng, angle, offset=-70, radius=34)
    templates = rng.sample(CAPTION_TEMPLATES, 4) + rng.sample(PARTIAL_CAPTION_TEMPLATES, 1)
    captions = [
        template.format(
            background=background,
            large=rng.choice(LARGE_SYNONYMS),
            large_shape=large_shape,
            small=rng.choice(SMALL_SYNONYMS),
            small_shape=small_shape,
        )
        for template in templates
    ]
    return Scene(image, captions)


def _draw_shape(
    image: Image.Image, rng: random.Random, angle: float, offset: int, radius: float
) -> str:
    """Draw a random shape `offset` pixels from the center along `angle`, and return its name."""
    color = rng.choice(list(SHAPE_COLORS))
    shape = rng.choice(list(VERTEX_RADII))
    radius *= rng.uniform(0.9, 1.05)
    center_x = IMAGE_SIZE / 2 + offset * math.cos(angle)
    center_y = IMAGE_SIZE / 2 + offset * math.sin(angle)
    angle_step = math.tau / len(VERTEX_RADII[shape])
    vertices = [
        (
            center_x + radius * scale * math.sin(index * angle_step),
            center_y - radius * scale * math.cos(index * angle_step),
        )
        for index, scale in enumerate(VERTEX_RADII[shape])
    ]
    ImageDraw.Draw(image).polygon(vertices, fill=SHAPE_COLORS[color])
    return f"{color} {shape}"


def generate_demo_dataset(params: DemoParams, output_directory: Path) -> pd.DataFrame:
    """Write the images to a new directory, and return the table image_id, file, split, caption."""
    output_directory.mkdir()
    rows = []
    counts = {"train": params.train_images, "val": params.val_images, "test": params.test_images}
    for split, image_count in counts.items():
        for index in range(image_count):
            name = f"{split}-{index:04}.png"
            scene = draw_scene(random.Random(f"{params.seed}/{name}"))
            scene.image.save(output_directory / name)
            rows += [(name, name, split, caption) for caption in scene.captions]
    return pd.DataFrame(rows, columns=["image_id", "file", "split", "caption"])
