"""Caption a workspace's test images in each of the ways that a user can."""

import json

MODEL = "data/captioners/scst-seed-1"


def read_test_predictions(workspace):
    """Return the test images' paths, and the captions that `predict` gave them with `MODEL`."""
    rows = workspace.read_json("data/predictions/scst-seed-1-test.json")
    images = [f"data/download/scenes/{row['image_id']}" for row in rows]
    return images, [row["caption"] for row in rows]


def caption_with_command(workspace, images):
    stdout = workspace.read_stdout("dualcap", "caption", *images, "--model", MODEL, "--json")
    return [row["caption"] for row in json.loads(stdout)]


def caption_with_api(workspace, images, module="dualcap"):
    code = f"from {module} import Captioner; print(*Captioner({MODEL!r})({images!r}), sep='\\n')"
    return workspace.read_stdout("python", "-c", code).splitlines()
