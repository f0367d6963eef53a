"""CLIP's image embeddings, cached by the images' SHA-256 for all runs and workspaces."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from ..common.cache import get_cache_directory
from ..common.distributed import all_gather_ordered, shard_by_rank
from ..common.errors import DualcapError
from ..common.files import hash_values
from ..common.modules import PROJECT_ROOT, hash_code
from ..common.progress import log, track_progress
from ..images.image_set import ImageSet
from .encoder import ClipEncoder, Embeddings, preprocess_image
from .jpeg import decode_subsampled_jpeg, is_subsampled_jpeg

KEY_MODULES = ("clip/encoder.py", "clip/jpeg.py", "clip/weights.py", "images/decoding.py")
"""The modules of `pipeline` whose code determines an image's embedding."""
CHUNK_SIZE = 128
"""The number of images per transaction: an interrupted run loses at most that many."""
DECODING_THREAD_COUNT = min(16, os.cpu_count() or 1)
LOCK_TIMEOUT_SECONDS = 600


def load_image_embeddings(
    encoder: ClipEncoder, images: ImageSet, image_ids: Sequence[str]
) -> Embeddings:
    """Return [image_ids, embedding size], after embedding the images that are not cached.

    In a distributed run, every process must call this. Each embeds a subset.
    """
    id_by_hash = {images.hashes[image_id]: image_id for image_id in image_ids}
    all_hashes = sorted(id_by_hash)
    hashes = shard_by_rank(all_hashes)
    with _open_database(encoder.device.type) as database:
        new_hashes = [sha256 for sha256 in hashes if _read_embedding(database, sha256) is None]
        new_count = sum(all_gather_ordered([len(new_hashes)]))
        log(f"Embedding {new_count} of {len(all_hashes)} distinct images with CLIP.")
        for start in track_progress(range(0, len(new_hashes), CHUNK_SIZE), "CLIP image batches"):
            chunk = new_hashes[start : start + CHUNK_SIZE]
            embeddings = _embed_images(encoder, images, [id_by_hash[sha256] for sha256 in chunk])
            rows = zip(chunk, map(np.ndarray.tobytes, embeddings), strict=True)
            with database:
                database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
        shard = [_read_embedding(database, sha256) for sha256 in hashes]
    embedding_by_hash = dict(zip(all_hashes, all_gather_ordered(shard), strict=True))
    return np.array([embedding_by_hash[images.hashes[image_id]] for image_id in image_ids])


def _embed_images(encoder: ClipEncoder, images: ImageSet, image_ids: list[str]) -> Embeddings:
    def load_crop(image_id: str) -> Image.Image:
        image = images.load_image(image_id)  # also validates the file
        content = images.reader(images.files[image_id])
        if is_subsampled_jpeg(content):
            image = decode_subsampled_jpeg(content)
        return preprocess_image(image)

    with ThreadPoolExecutor(DECODING_THREAD_COUNT) as pool:
        return encoder.embed_images(list(pool.map(load_crop, image_ids)))


def _read_embedding(database: sqlite3.Connection, sha256: str) -> Embeddings | None:
    query = "SELECT embedding FROM embeddings WHERE sha256 = ?"
    row = database.execute(query, [sha256]).fetchone()
    return np.frombuffer(row[0], np.float32) if row else None


def _get_database_path(device_type: str) -> Path:
    code_hashes = [hash_code(PROJECT_ROOT / "pipeline" / module) for module in KEY_MODULES]
    return get_cache_directory() / "clip" / f"{device_type}-{hash_values(code_hashes)}.sqlite"


@contextmanager
def _open_database(device_type: str) -> Iterator[sqlite3.Connection]:
    path = _get_database_path(device_type)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS embeddings (sha256 TEXT PRIMARY KEY, embedding BLOB)"
            )
            yield database
    except sqlite3.Error as error:
        raise DualcapError(
            f"Cannot use the cache of CLIP embeddings {path}: {error}. Delete it, or set "
            "DUALCAP_CACHE to another directory."
        ) from None
