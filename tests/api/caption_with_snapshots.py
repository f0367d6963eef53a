"""`python caption_with_snapshots.py MODEL IMAGE...` prints captions and global settings as JSON.

It runs in a new interpreter, in which no earlier call has changed a setting.
"""

import hashlib
import json
import logging
import os
import random
import sys

import numpy as np
import torch
from PIL import Image, ImageFile
from transformers.utils import logging as transformers_logging


def probe_precision_inheritance():
    """Return the precision that convolutions would inherit from a global setting of `ieee`."""
    torch.backends.fp32_precision = "ieee"
    precision = torch.backends.cudnn.conv.fp32_precision
    torch.backends.fp32_precision = "none"
    return precision


def snapshot_settings():
    cudnn = torch.backends.cudnn
    return {f"${name}": value for name, value in os.environ.items()} | {
        "cudnn": [cudnn.enabled, cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32],
        "cudnn precision": [cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision],
        "inherited precision": probe_precision_inheritance(),
        "matmul precision": torch.get_float32_matmul_precision(),
        "mkldnn": torch.backends.mkldnn.enabled,
        "threads": torch.get_num_threads(),
        "dtype": str(torch.get_default_dtype()),
        "grad": torch.is_grad_enabled(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "torch rng": hashlib.sha256(torch.get_rng_state().numpy()).hexdigest(),
        "numpy rng": hashlib.sha256(np.random.get_state()[1]).hexdigest(),
        "python rng": hash(random.getstate()),
        "root logger": [logging.root.level, len(logging.root.handlers)],
        "logging.disable": logging.root.manager.disable,
        "transformers verbosity": transformers_logging.get_verbosity(),
        "transformers progress bar": transformers_logging.is_progress_bar_enabled(),
        "pillow": [Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES],
    }


def main(model, *images):
    snapshots = [snapshot_settings()]
    from dualcap import Captioner

    captioner = Captioner(model)
    snapshots.append(snapshot_settings())
    captions = captioner(images)
    snapshots.append(snapshot_settings())
    print(json.dumps({"captions": captions, "snapshots": snapshots}))


if __name__ == "__main__":
    main(*sys.argv[1:])
