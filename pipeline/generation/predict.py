"""Generate captions for many images, in batches that are sharded over the ranks."""

import os
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..common.distributed import all_gather_ordered, shard_by_rank
from ..common.progress import track_progress
from ..models.caption_model import CaptionModel
from ..models.decoder import DecoderState
from ..models.inputs import BatchSource
from .params import SearchParams
from .search import Hypotheses, generate_hypotheses

BEAMS_PER_BATCH = 256


def predict_token_ids(
    models: Sequence[CaptionModel],
    batch_source: BatchSource,
    image_ids: Sequence[str],
    params: SearchParams,
    label: str,
) -> Tensor:
    """Return the token ids [images, max_words] from the ensemble of `models`, on the CPU.

    Every rank returns all the images. `label` names the progress bar.
    """
    return predict_hypotheses(models, batch_source, image_ids, params, 1, label).captions[:, 0]


@torch.no_grad()
def predict_hypotheses(
    models: Sequence[CaptionModel],
    batch_source: BatchSource,
    image_ids: Sequence[str],
    params: SearchParams,
    num_return_sequences: int,
    label: str,
) -> Hypotheses:
    """Like `predict_token_ids`, but return several captions per image, with log-probabilities."""
    batch_size = max(1, BEAMS_PER_BATCH // max(params.beam_size, num_return_sequences))
    batches = []
    for start in track_progress(shard_by_rank(range(0, len(image_ids), batch_size)), label):
        batch_ids = image_ids[start : start + batch_size]
        features = batch_source.load_batch(batch_ids)
        states = [DecoderState(model.eval().decoder, model.encode(features)) for model in models]
        noise = None
        if params.method == "sample":
            noise = _draw_sampling_noise(batch_ids, params, num_return_sequences)
        hypotheses = generate_hypotheses(states, params, num_return_sequences, noise)
        batches.append((hypotheses.captions.cpu(), hypotheses.log_probs.cpu()))
    captions, log_probs = zip(*all_gather_ordered(batches), strict=True)
    return Hypotheses(torch.cat(captions), torch.cat(log_probs))


def _draw_sampling_noise(
    image_ids: Sequence[str], params: SearchParams, sample_count: int
) -> Tensor:
    """Return noise [batch, samples, max_words], seeded per image id, so batching has no effect."""
    noise = []
    for image_id in image_ids:
        rng = np.random.default_rng([params.sample_seed, zlib.crc32(os.fsencode(image_id))])
        noise.append(rng.random((sample_count, params.max_words), np.float32))
    return torch.from_numpy(np.stack(noise))
