"""Write and validate the zip for COCO's evaluation server."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from ..common.errors import DualcapError, format_list

ImageIdsBySplit = Mapping[str, Sequence[int]]
"""The image ids of val2014 and of test2014."""


def get_member_names(name: str) -> dict[str, str]:
    """Return the zip's member name for each COCO split, given the method's `name`."""
    # The server splits a member's name at underscores.
    if not re.fullmatch("[A-Za-z0-9-]+", name):
        raise DualcapError(f"--name takes letters, digits and hyphens, not {name!r}.")
    return {split: f"captions_{split}_{name}_results.json" for split in ("val2014", "test2014")}


def write_submission(
    file: BinaryIO, name: str, image_ids: ImageIdsBySplit, captions: Mapping[str, str]
) -> None:
    """Write one results file per split, from `captions` by image id."""
    with ZipFile(file, "w") as archive:
        for split, member in get_member_names(name).items():
            results = [
                {"image_id": image_id, "caption": captions[str(image_id)]}
                for image_id in image_ids[split]
            ]
            archive.writestr(ZipInfo(member), json.dumps(results), ZIP_DEFLATED)


def check_submission(file: BinaryIO, name: str, image_ids: ImageIdsBySplit) -> None:
    """Validate the zip as the server does, because a team has only five uploads."""
    members = get_member_names(name)
    with ZipFile(file) as archive:
        if sorted(archive.namelist()) != sorted(members.values()):
            raise DualcapError(f"The zip must contain exactly {' and '.join(members.values())}.")
        for split, member in members.items():
            results = json.loads(archive.read(member))
            actual = Counter(row["image_id"] for row in results if row["caption"].strip())
            expected = Counter(image_ids[split])
            if mismatched_ids := list((actual - expected) + (expected - actual)):
                raise DualcapError(
                    f"{member} needs one caption for each image:{format_list(mismatched_ids, 10)}"
                )
