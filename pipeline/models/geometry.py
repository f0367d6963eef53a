"""DLCT's geometry: grid positions, relative box geometry, and the region-to-grid alignment.

Boxes are xyxy, normalized to 0-1. Grid cells are in row-major order.
"""

import math

import torch
from torch import Tensor

from .layers import compute_sinusoids

FREQUENCY_COUNT = 8
RELATION_WIDTH = 2 * 4 * FREQUENCY_COUNT  # the sine and cosine of 4 relations at each frequency


def compute_cell_boxes(rows: int, columns: int) -> Tensor:
    """Return the box of each grid cell: [cells, 4]."""
    coordinates = _list_cell_coordinates(rows, columns)
    grid_size = torch.tensor([columns, rows])
    return torch.cat([coordinates / grid_size, (coordinates + 1) / grid_size], dim=1)


def compute_cell_positions(rows: int, columns: int, width: int) -> Tensor:
    """Return each cell's row encoding, then its column encoding (Eq. 1-2): [cells, width]."""
    x, y = (math.tau * compute_cell_boxes(rows, columns)[:, 2:]).unbind(1)
    return torch.cat([compute_sinusoids(y, width // 2), compute_sinusoids(x, width // 2)], dim=1)


def embed_box_relations(boxes: Tensor, size_offset: float) -> Tensor:
    """Embed the relations (Eq. 4) of `boxes` [batch, n, 4] as [batch, n, n, RELATION_WIDTH].

    `size_offset` is added to each width and height.
    """
    centers = (boxes[..., :2] + boxes[..., 2:]) / 2
    sizes = (boxes[..., 2:] - boxes[..., :2] + size_offset).clamp(min=1e-6)
    distances = ((centers[:, :, None] - centers[:, None]).abs() / sizes[:, :, None]).clamp(min=1e-3)
    size_ratios = sizes[:, :, None] / sizes[:, None]
    relations = torch.cat([distances, size_ratios], dim=-1).log()
    exponents = torch.arange(FREQUENCY_COUNT, device=boxes.device) / FREQUENCY_COUNT
    frequencies = 100 / 1000**exponents
    angles = (relations[..., None] * frequencies).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def compute_alignment(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """Return the mask [batch, n, cells] of the cells that `boxes` [batch, n, 4] overlap.

    A box covers the cells from the one with its top-left corner to the one with its bottom-right.
    """
    grid_size = boxes.new_tensor([columns, rows])
    corners = (boxes.unflatten(-1, (2, 2)) * grid_size).floor().minimum(grid_size - 1)
    top_left, bottom_right = corners[:, :, None].unbind(-2)  # [batch, n, 1, 2]
    coordinates = _list_cell_coordinates(rows, columns, boxes.device)
    return ((top_left <= coordinates) & (coordinates <= bottom_right)).all(dim=-1)


def _list_cell_coordinates(rows: int, columns: int, device: torch.device | None = None) -> Tensor:
    """Return the (column, row) of each cell: [cells, 2]."""
    row_indices = torch.arange(rows, device=device)
    column_indices = torch.arange(columns, device=device)
    return torch.cartesian_prod(row_indices, column_indices).flip(1)
