"""DLCT's encoder: dual-way self-attention (Eq. 11-14), then locality-constrained cross attention
(Eq. 15-24), both with comprehensive relation attention (Eq. 1-10).
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Literal, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from ...common.schema import BaseParams
from ...features.config import FeatureConfigs
from .. import geometry
from ..block import Block
from ..layers import Stream, Streams, join
from ..params import ModelParams

Biases = dict[str, Tensor]
"""By the queries' stream: additive attention biases [batch or 1, heads or 1, queries, keys]."""


class Params(BaseParams):
    positions: Literal["relation", "input", "none"] = "relation"
    """The position encoding: `relation` is comprehensive relation attention (CRA); `input` adds
    positions to the features once; `none` omits them."""
    links: Literal["aligned", "complete", "none"] = "aligned"
    """Which regions and grid cells attend to each other: `aligned` is locality-constrained cross
    attention (LCCA); `complete` is all pairs; `none` omits cross attention."""
    box_offset: float = Field(default=0.0, ge=0)
    """Added to box widths and heights in the relative geometry: 0 in the paper's Eq. 4, and 1 in
    its official code."""


class Encoder(nn.Module):
    cell_boxes: Tensor
    cell_positions: Tensor

    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.params: Params = params.dlct
        self.layers = nn.ModuleList(
            EncoderLayer(params, feature_configs) for _ in range(params.encoder_layers)
        )
        if "grids" in feature_configs:
            assert feature_configs["grids"].grid
            rows, columns = feature_configs["grids"].grid
            self.grid_shape = (rows, columns)
            cell_positions = geometry.compute_cell_positions(rows, columns, params.width)
            cell_boxes = geometry.compute_cell_boxes(rows, columns)
            self.register_buffer("cell_positions", cell_positions, persistent=False)
            self.register_buffer("cell_boxes", cell_boxes, persistent=False)
        if "regions" in feature_configs and self.params.positions != "none":
            self.box_position = nn.Linear(4, params.width)  # Eq. 3
        if self.params.positions == "relation":
            self.relation = nn.Linear(geometry.RELATION_WIDTH, params.heads)  # Eq. 5

    @staticmethod
    def find_conflicts(params: ModelParams, feature_configs: FeatureConfigs) -> Iterator[str]:
        """Yield one message for each incompatibility between this encoder and the features."""
        grids = feature_configs.get("grids")
        regions = feature_configs.get("regions")
        links = params.dlct.links
        if links != "none" and not (grids and regions):
            yield f"model.dlct.links: `{links}` needs grids and regions. For one stream, use `none`"
        if links != "none" and grids and grids.resize == "crop":
            yield "grids.resize: DLCT cannot align cropped cells with region boxes. Use `squash`"
        needs_boxes = params.dlct.positions != "none" or links == "aligned"
        if needs_boxes and regions and not regions.boxes:
            yield (
                "model.dlct: positions and aligned links need boxes, and these regions have none. "
                "Set positions to `none`, and links to `complete` or `none`"
            )

    def forward(self, streams: Streams) -> Streams:
        """Encode the streams' tokens [batch, tokens, width], keeping their shapes."""
        if self.params.positions != "none":
            streams = {name: self._add_positions(name, stream) for name, stream in streams.items()}
        self_biases, cross_biases = self._compute_attention_biases(streams)
        for layer in self.layers:
            streams = layer(streams, self_biases, cross_biases)
        return streams

    def _add_positions(self, name: str, stream: Stream) -> Stream:
        """Attach the absolute position encodings (Eq. 1-3) and, for grids, the cells' boxes."""
        if name == "grids":
            batch_size = len(stream.tokens)
            stream = stream._replace(boxes=self.cell_boxes.expand(batch_size, -1, -1))
            positions = self.cell_positions.expand(batch_size, -1, -1)
        else:
            positions = self.box_position(stream.boxes)
        if self.params.positions == "input":
            return stream._replace(tokens=stream.tokens + positions)
        return stream._replace(positions=positions)

    def _compute_attention_biases(self, streams: Streams) -> tuple[Biases, Biases]:
        """Return the self-attention and cross-attention biases, which all layers share.

        The keys of self-attention are the stream's tokens; those of cross-attention, all tokens.
        """
        bias = self._compute_relation_bias(join(streams.values()))
        lengths = (stream.valid_mask.shape[1] for stream in streams.values())
        bounds = pairwise(accumulate(lengths, initial=0))
        spans = {name: slice(*bound) for name, bound in zip(streams, bounds, strict=True)}
        self_biases = {name: bias[:, :, span, span] for name, span in spans.items()}
        if self.params.links == "none":
            return self_biases, {}
        adjacency = self._build_adjacency(streams["regions"], spans, bias.shape[-1])
        bias = torch.where(adjacency[:, None], bias, -torch.inf)
        return self_biases, {name: bias[:, :, span] for name, span in spans.items()}

    def _compute_relation_bias(self, nodes: Stream) -> Tensor:
        """Return the relative geometry's bias (Eq. 4-7): [batch or 1, heads or 1, nodes, nodes]."""
        if self.params.positions != "relation":
            node_count = nodes.valid_mask.shape[1]
            return nodes.tokens.new_zeros(1, 1, node_count, node_count)
        relations = geometry.embed_box_relations(cast(Tensor, nodes.boxes), self.params.box_offset)
        # The logarithm would amplify bf16's rounding error near zero.
        with torch.autocast(relations.device.type, enabled=False):
            weights = self.relation(relations).permute(0, 3, 1, 2).contiguous()  # Eq. 5
        return weights.clamp(min=1e-6).log()  # Eq. 7

    def _build_adjacency(self, regions: Stream, spans: dict[str, slice], node_count: int) -> Tensor:
        """Return the symmetric region-to-cell graph, with self-loops: [batch, nodes, nodes]."""
        identity = torch.eye(node_count, dtype=torch.bool, device=regions.tokens.device)
        adjacency = identity.repeat(len(regions.tokens), 1, 1)
        adjacency[:, spans["regions"], spans["grids"]] = (
            geometry.compute_alignment(cast(Tensor, regions.boxes), *self.grid_shape)
            if self.params.links == "aligned"
            else True
        )
        # A padding region is masked as a key, so as a query it needs some cell to attend to.
        adjacency[:, spans["regions"], spans["grids"]] |= ~regions.valid_mask[..., None]
        return adjacency | adjacency.mT


class EncoderLayer(nn.Module):
    """Self-attention `within` each stream (Eq. 11-14), then attention `across` (Eq. 15-24)."""

    def __init__(self, params: ModelParams, feature_configs: FeatureConfigs) -> None:
        super().__init__()
        self.within = nn.ModuleDict({name: Block(params) for name in feature_configs})
        if params.dlct.links != "none":
            self.across = nn.ModuleDict({name: Block(params) for name in feature_configs})

    def forward(self, streams: Streams, self_biases: Biases, cross_biases: Biases) -> Streams:
        streams = {
            name: self.within[name](stream, bias=self_biases[name])
            for name, stream in streams.items()
        }
        if not cross_biases:
            return streams
        nodes = join(streams.values())
        return {
            name: self.across[name](stream, nodes, cross_biases[name])
            for name, stream in streams.items()
        }
