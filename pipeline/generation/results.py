"""Generate captions as records of COCO's results format."""

import re
from collections.abc import Iterable, Sequence

from ..common.progress import log
from ..models.inputs import BatchSource
from ..text.vocabulary import EOS
from .ensemble import Ensemble

INTEGER_ID_PATTERN = re.compile("[1-9][0-9]{0,14}")  # no leading zero, and exact as a JSON double

IdType = type[int] | type[str]


def infer_id_type(image_ids: Iterable[str]) -> IdType:
    """Return `int`, which COCO's tools need, if it represents every id exactly, or else `str`."""
    return int if all(map(INTEGER_ID_PATTERN.fullmatch, image_ids)) else str


def generate_results(
    ensemble: Ensemble,
    batch_source: BatchSource,
    image_ids: Sequence[str],
    id_type: IdType,
    label: str,
) -> list[dict[str, int | str]]:
    """Return one `{image_id, caption}` record per image, and log how many were truncated."""
    captions = ensemble.generate_token_ids(batch_source, image_ids, label)
    truncated_count = sum(EOS not in token_ids for token_ids in captions)
    log(f"{label}: {len(captions)} captions, {truncated_count} truncated by predict.max_words.")
    return [
        {"image_id": id_type(image_id), "caption": ensemble.vocabulary.decode(token_ids)}
        for image_id, token_ids in zip(image_ids, captions, strict=True)
    ]
