"""Converting Pillow images to input tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def normalize_pixels(
    images: list[Image.Image], mean: Sequence[float], std: Sequence[float], device: torch.device
) -> Tensor:
    """Return normalized RGB [batch, 3, height, width], channels-last for faster convolutions."""
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image in images])).to(device) / 255
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(0, 3, 1, 2)


def convert_to_bgr(image: Image.Image, mean: Sequence[float], device: torch.device) -> Tensor:
    """Return BGR in 0-255 minus `mean`, as Caffe models expect: [1, 3, height, width]."""
    pixels = torch.from_numpy(np.array(image)).to(device).flip(-1).float()
    return (pixels - pixels.new_tensor(mean))[None].permute(0, 3, 1, 2)
