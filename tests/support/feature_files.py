"""Synthetic feature files in the third-party layouts that the importers read."""

import base64
import json

import h5py
import numpy as np

IMAGE_WIDTH = 640
IMAGE_HEIGHT = 480


def generate_arrays(image_id):
    """Return region features [regions, 2048], boxes [regions, 4] in 0-1, and grids [49, 2048]."""
    rng = np.random.default_rng(image_id)
    region_count = 1 + image_id % 7
    corners = np.sort(rng.random((region_count, 2, 2), np.float32), axis=1)
    features = rng.random((region_count, 2048), np.float32)
    grids = rng.random((49, 2048), np.float32)
    return features, corners.reshape(region_count, 4), grids


def encode_array(array):
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def format_tsv_line(layout, image_id):
    features, boxes, _ = generate_arrays(image_id)
    with_geometry = encode_array(np.hstack([features, boxes, boxes[:, 2:] - boxes[:, :2]]))
    pixel_boxes = boxes * ([IMAGE_WIDTH, IMAGE_HEIGHT] * 2)
    regions = [  # by ascending confidence
        {"rect": box.tolist(), "conf": 1 / rank, "feature": encode_array(feature)}
        for rank, (box, feature) in enumerate(zip(pixel_boxes, features, strict=True), 1)
    ][::-1]
    fields_by_layout = {
        "vinvl-predictions": [json.dumps({"objects": regions, "relations": None})],
        "vinvl": [len(boxes), with_geometry],
        "oscar": [json.dumps({"num_boxes": len(boxes), "features": with_geometry})],
        "bottom-up": [
            IMAGE_WIDTH,
            IMAGE_HEIGHT,
            len(boxes),
            encode_array(pixel_boxes),
            encode_array(features),
        ],
    }
    return "\t".join(map(str, [image_id, *fields_by_layout[layout]])) + "\n"


def write_feature_file(path, layout, image_ids=range(1, 13)):
    """Write a feature file of `layout`, and return `path`."""
    if layout not in ("m2", "dlct"):
        path.write_text("".join(format_tsv_line(layout, image_id) for image_id in image_ids))
        return path
    image_size = [IMAGE_WIDTH, IMAGE_HEIGHT] if layout == "m2" else [800, 600]
    with h5py.File(path, "w") as file:
        for image_id in image_ids:
            features, boxes, grids = generate_arrays(image_id)
            file[f"{image_id}_features"] = features
            file[f"{image_id}_boxes"] = boxes * (image_size * 2)
            if layout == "m2":  # class 0, the background, is most probable for the last box
                scores = np.linspace(0.4, 0.1, len(boxes))
                file[f"{image_id}_cls_prob"] = np.stack([1 - scores, scores * 0, scores], axis=1)
            else:
                file[f"{image_id}_size"] = [image_size[::-1]]
                file[f"{image_id}_grids"] = grids
                file[f"{image_id}_mask"] = np.ones((len(boxes), 49))
    return path
