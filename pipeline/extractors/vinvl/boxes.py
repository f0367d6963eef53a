"""VinVL's region proposals and its two filters. Boxes are xyxy in pixels, with inclusive ends."""

import math

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou, nms

FEATURE_STRIDE = 16
ANCHOR_SIZES = [
    (width * scale, height * scale)
    for width, height in [(23, 12), (16, 16), (11, 22)]
    for scale in (2, 4, 8, 16, 32)
]
PRE_NMS_TOP_K = 6000
MAX_LOG_SCALE = math.log(1000 / 16)
PROPOSAL_IOU_THRESHOLD = 0.7
PER_CLASS_IOU_THRESHOLD = 0.3
CLASS_AGNOSTIC_IOU_THRESHOLD = 0.5
CLASS_AGNOSTIC_MIN_SCORE = 0.002
SCORE_THRESHOLD = 0.2
MIN_REGIONS = 10
MAX_REGIONS = 100


def generate_proposals(
    logits: Tensor, deltas: Tensor, image_size: tuple[int, int], max_proposals: int
) -> Tensor:
    """Decode the top-scoring anchors to boxes [proposals, 4] inside `image_size` (width, height).

    `logits` is [rows, columns, anchors], and `deltas` is [rows, columns, anchors, 4].
    """
    scores, indices = logits.flatten().sigmoid().topk(min(PRE_NMS_TOP_K, logits.numel()))
    rows, columns, anchors = torch.unravel_index(indices, logits.shape)
    shifts, log_scales = deltas[rows, columns, anchors].split(2, dim=1)
    anchor_sizes = logits.new_tensor(ANCHOR_SIZES)[anchors]
    centers = (torch.stack([columns, rows], dim=1) + 0.5) * FEATURE_STRIDE + shifts * anchor_sizes
    half_sizes = anchor_sizes * log_scales.clamp(max=MAX_LOG_SCALE).exp() / 2
    boxes = torch.cat([centers - half_sizes, centers + half_sizes - 1], dim=1)
    boxes = boxes.clamp(min=0).minimum(boxes.new_tensor(image_size * 2) - 1)
    return boxes[nms(boxes, scores, PROPOSAL_IOU_THRESHOLD)[:max_proposals]]


def filter_detections(
    boxes: Tensor, logits: Tensor, filter_id: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the indices of the proposals to keep, by descending score, with scores and labels.

    `boxes` is [proposals, 4]. `logits` is [proposals, classes], where class 0 is the background.
    """
    foreground_scores = logits.softmax(dim=1)[:, 1:]
    run_nms = _run_per_class_nms if filter_id == 1 else _run_class_agnostic_nms
    scores, labels = run_nms(boxes, foreground_scores)
    confident_count = int((scores >= SCORE_THRESHOLD).sum())
    unsuppressed_count = int((scores != 0).sum())
    region_count = min(max(confident_count, MIN_REGIONS), MAX_REGIONS, unsuppressed_count)
    indices = scores.argsort(descending=True, stable=True)[:region_count]
    return indices, scores[indices], labels[indices] + 1


def _run_per_class_nms(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return each box's best unsuppressed score and its class (filter 1).

    All classes share the boxes, so the loop handles one rank of every class at a time.
    """
    overlaps = (box_iou(boxes, boxes) > PER_CLASS_IOU_THRESHOLD).fill_diagonal_(False).cpu().numpy()
    overlaps = np.packbits(overlaps, axis=1, bitorder="little")  # [boxes, one bit per box]
    ranking = scores.argsort(dim=0, descending=True, stable=True).cpu().numpy()  # [ranks, classes]
    classes = np.arange(ranking.shape[1])
    suppressed = np.zeros((len(classes), overlaps.shape[1]), np.uint8)  # [classes, one bit per box]
    for box_indices in ranking:
        is_suppressed = suppressed[classes, box_indices >> 3] >> (box_indices & 7) & 1
        active_classes = np.flatnonzero(is_suppressed == 0)
        suppressed[active_classes] |= overlaps[box_indices[active_classes]]
    keep_mask = np.unpackbits(~suppressed, axis=1, count=len(boxes), bitorder="little")
    best_scores, labels = (scores * torch.from_numpy(keep_mask).T.to(scores.device)).max(dim=1)
    return best_scores, labels


def _run_class_agnostic_nms(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return each box's best score, or 0 if the box is suppressed, and its class (filter 2)."""
    best_scores, labels = scores.max(dim=1)
    is_valid_box = (boxes[:, 2:] >= boxes[:, :2]).all(dim=1)
    (candidates,) = torch.where((best_scores > CLASS_AGNOSTIC_MIN_SCORE) & is_valid_box)
    kept = candidates[nms(boxes[candidates], best_scores[candidates], CLASS_AGNOSTIC_IOU_THRESHOLD)]
    return torch.zeros_like(best_scores).index_copy(0, kept, best_scores[kept]), labels
