"""Twelve generated images with captions, in COCO's archive layout, on a loopback server."""

import hashlib
import io
import json
import random
import zipfile

from pipeline.datasets.demo import draw_scene
from tests.support.imports import ROOT

MANIFEST_PATH = "presets/coco/archives.json"
DEFAULT_ARCHIVES = ["caption_datasets.zip", "zips/train2014.zip", "zips/val2014.zip"]
"""The archives that the download stage requests with default params, in order."""
SUBSETS_AND_SPLITS = [
    *[("train2014", "train")] * 4,
    *[("val2014", "restval"), ("val2014", "val"), ("val2014", "test")] * 2,
    *[("test2014", None)] * 2,
]
IMAGE_SIZES = [(320, 240), (240, 320), (300, 200), (256, 256)]


def generate_coco_image(image_id):
    """Return the JPEG bytes, the (width, height) and the captions of the image with `image_id`."""
    rng = random.Random(image_id)
    scene = draw_scene(rng)
    size = rng.choice(IMAGE_SIZES)
    buffer = io.BytesIO()
    scene.image.resize(size).save(buffer, "JPEG")
    return buffer.getvalue(), size, scene.captions


def save_coco_image(image_id, directory):
    """Write the served image with `image_id` into `directory`, and return its path."""
    content, _, _ = generate_coco_image(image_id)
    path = directory / f"{image_id}.jpg"
    path.write_bytes(content)
    return path


def create_zip(members):
    """Return the bytes of a zip. Values of `members` that are not bytes are written as JSON."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in members.items():
            archive.writestr(name, value if isinstance(value, bytes) else json.dumps(value))
    return buffer.getvalue()


def create_coco_archives():
    """Return each archive's bytes by its URL path."""
    members = {subset: {f"{subset}/": b""} for subset, _ in SUBSETS_AND_SPLITS}
    annotations = {subset: {"images": []} for subset in members}
    karpathy_images = []
    # As in COCO, the ids are unordered and differ in digit count.
    image_ids = random.Random(0).sample(range(1, 200_000), len(SUBSETS_AND_SPLITS))
    for image_id, (subset, split) in zip(image_ids, SUBSETS_AND_SPLITS, strict=True):
        content, (width, height), captions = generate_coco_image(image_id)
        name = f"COCO_{subset}_{image_id:012}.jpg"
        members[subset][f"{subset}/{name}"] = content
        image_info = {"id": image_id, "file_name": name, "width": width, "height": height}
        annotations[subset]["images"].append(image_info)
        if split:
            record = {"filepath": subset, "filename": name, "split": split, "cocoid": image_id}
            karpathy_images.append(record | {"sentences": [{"raw": text} for text in captions]})
    members_by_path = {f"zips/{subset}.zip": files for subset, files in members.items()} | {
        "caption_datasets.zip": {"dataset_coco.json": {"images": karpathy_images}},
        "annotations/annotations_trainval2014.zip": {
            "annotations/captions_train2014.json": annotations["train2014"],
            "annotations/captions_val2014.json": annotations["val2014"],
        },
        "annotations/image_info_test2014.zip": {
            "annotations/image_info_test2014.json": annotations["test2014"]
        },
    }
    return {path: create_zip(files) for path, files in members_by_path.items()}


def serve_coco(server, manifest_path):
    """Put the archives on `server`, and write their manifest to `manifest_path`."""
    server.files = create_coco_archives()
    assert server.files.keys() == json.loads((ROOT / MANIFEST_PATH).read_text()).keys()
    manifest = {
        path: {
            "base": server.url,
            "size": len(content),
            "sha256": hashlib.sha256(content).hexdigest(),
        }
        for path, content in server.files.items()
    }
    manifest_path.write_text(json.dumps(manifest))


def use_coco(workspace, server):
    """Make `workspace` download COCO from `server`, into an empty cache directory."""
    serve_coco(server, workspace.directory / MANIFEST_PATH)
    # Without limits, the preflight check would require the disk space of the full dataset.
    for split, image_count in {"train": 6, "val": 2, "test": 2}.items():
        workspace.set_param(f"download.coco.{split}_images", image_count)
    workspace.env |= {"DUALCAP_CACHE": str(workspace.directory.with_name("cache"))}
