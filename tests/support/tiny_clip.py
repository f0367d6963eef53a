"""A small CLIP with seeded weights, and images for it."""

from functools import cache

import numpy as np
import open_clip
import torch
from PIL import Image

from pipeline.evaluation.image_files import find_images
from pipeline.evaluation.scoring import EvaluationSet


@cache
def create_tiny_clip():
    vision_config = {"layers": 1, "width": 16, "head_width": 8, "patch_size": 32}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = open_clip.CLIP(8, vision_config, {"layers": 2, "width": 16, "heads": 2})
    # A shared offset makes the cosines positive, as with real weights.
    with torch.no_grad():
        model.visual.ln_post.bias += 1
        model.ln_final.bias += 1
        model.visual.proj.copy_(model.text_projection)
    return model.eval()


def create_noise_image(size=(40, 30), seed=0):
    width, height = size
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def write_images(directory, image_ids):
    """Write a distinct PNG file for each id, and return them as an `ImageSet`."""
    directory.mkdir(exist_ok=True)
    for seed, image_id in enumerate(image_ids):
        create_noise_image(seed=seed).save(directory / f"{image_id}.png")
    return find_images(directory, [EvaluationSet(dict.fromkeys(image_ids, ""), {})])


@torch.no_grad()
def encode_with_open_clip(image, captions):
    """Return unit vectors of `image` and of `captions`, from open_clip's own code."""
    model = create_tiny_clip()
    pixels = open_clip.image_transform(224, is_train=False)(image)
    token_ids = open_clip.tokenize([f"A photo depicts {caption}" for caption in captions])
    return model.encode_image(pixels[None], True)[0].numpy(), model.encode_text(
        token_ids, True
    ).numpy()
