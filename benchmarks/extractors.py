"""Workloads of the DCCT paper's extractors with random weights, from JPEG bytes to features."""

from io import BytesIO

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from pipeline.extractors.common.base import Extractor
from pipeline.extractors.common.batching import extract_features
from pipeline.extractors.common.factory import create_extractor
from pipeline.extractors.common.params import GridParams, RegionParams
from pipeline.extractors.vinvl.network import VinvlNetwork, convert_checkpoint_key
from pipeline.images.decoding import decode_image

from .timing import BenchmarkConfig, Workload


def create_clip_workload(config: BenchmarkConfig) -> Workload:
    import open_clip

    torch.manual_seed(0)
    model_name = "RN50x4-quickgelu"
    path = config.directory / "clip.safetensors"
    save_file(open_clip.create_model(model_name).state_dict(), path)
    params = GridParams(model=model_name, local_weights=str(path), precision=config.precision)
    return _create_workload(create_extractor(params), 1024 if config.device.type == "cuda" else 8)


def create_vinvl_workload(config: BenchmarkConfig) -> Workload:
    torch.manual_seed(0)
    state = VinvlNetwork([3, 8, 36]).state_dict()
    path = config.directory / "vinvl.safetensors"
    save_file({convert_checkpoint_key(key): tensor for key, tensor in state.items()}, path)
    del state
    params = RegionParams.model_validate(
        {
            "extractor": "vinvl",
            "max_regions": 50,
            "local_weights": str(path),
            "precision": config.precision,
            "vinvl": {"filter": 2},
        }
    )
    return _create_workload(create_extractor(params), 64 if config.device.type == "cuda" else 1)


def _create_workload(extractor: Extractor, image_count: int) -> Workload:
    noise = np.random.default_rng(0).integers(256, size=(120, 160, 3), dtype=np.uint8)
    file = BytesIO()
    Image.fromarray(noise).resize((640, 480)).save(file, "JPEG", quality=90)

    def run_extractor() -> None:
        list(extract_features(extractor, [file.getvalue()] * image_count, decode_image))

    return Workload(run_extractor, image_count, flop_count_function=run_extractor)
