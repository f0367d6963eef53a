"""VinVL's X152-C4 network. Its submodules have the names of the official checkpoint."""

from collections import OrderedDict
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.ops import FrozenBatchNorm2d, roi_align

from ..common.checkpoints import StateDict, check_state_dict_keys, read_state_dict
from .boxes import ANCHOR_SIZES, FEATURE_STRIDE

CLASS_COUNT = 1595
GROUP_COUNT = 32
ROI_OUTPUT_SIZE = 14
ROI_BATCH_SIZE_BY_DEVICE = {"cpu": 30, "cuda": 300}
HEAD_PREFIX = "roi_heads.box.feature_extractor.head.layer4."
CHECKPOINT_PREFIX_BY_MODULE = {
    "body": "backbone.body.",
    "rpn": "rpn.head.",
    "head": HEAD_PREFIX,
    "classify": "roi_heads.box.predictor.cls_score.",
}


class OneDnnConv2d(nn.Conv2d):
    """Always uses oneDNN for fp32 on a CPU.

    On one thread, torch runs 1x1 convolutions with its own kernel, which is half as fast.
    """

    def forward(self, input: Tensor) -> Tensor:
        if (
            input.is_cpu
            and torch.backends.mkldnn.is_available()
            and not torch.is_autocast_enabled("cpu")
        ):
            return torch.ops.aten.mkldnn_convolution(
                input, self.weight, self.bias, self.padding, self.stride, self.dilation, self.groups
            )
        return super().forward(input)


class Bottleneck(nn.Module):
    """A ResNeXt block."""

    def __init__(self, in_channels: int, channels: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _create_conv_norm(in_channels, channels, 1)
        self.conv2, self.bn2 = _create_conv_norm(channels, channels, 3, stride, GROUP_COUNT)
        self.conv3, self.bn3 = _create_conv_norm(channels, channels, 1)
        self.downsample = nn.Sequential()
        if in_channels != channels:
            self.downsample.extend(_create_conv_norm(in_channels, channels, 1, stride))

    def forward(self, input: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(input)).relu_()
        hidden = self.bn2(self.conv2(hidden)).relu_()
        return self.bn3(self.conv3(hidden)).add_(self.downsample(input)).relu_()


class VinvlNetwork(nn.Module):
    """A Faster R-CNN with a C4 backbone, without the attribute head or box regression."""

    def __init__(self, block_counts: list[int]) -> None:
        """`block_counts` has the depth of each of the body's three stages: [3, 8, 36] in X152."""
        super().__init__()
        conv1, bn1 = _create_conv_norm(3, 64, 7, 2)
        stem = OrderedDict(conv1=conv1, bn1=bn1, relu=nn.ReLU(True), pool=nn.MaxPool2d(3, 2, 1))
        self.body = nn.Sequential(
            OrderedDict(
                stem=nn.Sequential(stem),
                layer1=_create_stage(block_counts[0], 64, 256, stride=1),
                layer2=_create_stage(block_counts[1], 256, 512),
                layer3=_create_stage(block_counts[2], 512, 1024),
            )
        )
        self.rpn = nn.ModuleDict(
            {
                "conv": nn.Conv2d(1024, 1024, 3, padding=1),
                "cls_logits": nn.Conv2d(1024, len(ANCHOR_SIZES), 1),
                "bbox_pred": nn.Conv2d(1024, 4 * len(ANCHOR_SIZES), 1),
            }
        )
        self.head = _create_stage(3, 1024, 2048)
        self.classify = nn.Linear(2048, CLASS_COUNT)

    def run_rpn(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Run the region proposal network on one image's `feature_map` [1, 1024, rows, columns].

        Return logits [rows, columns, anchors] and box deltas [rows, columns, anchors, 4].
        """
        hidden = self.rpn["conv"](feature_map).relu_()
        logits = self.rpn["cls_logits"](hidden)[0].movedim(0, -1)
        deltas = self.rpn["bbox_pred"](hidden)[0].movedim(0, -1)
        return logits, deltas.unflatten(-1, (-1, 4))

    def compute_region_features(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """Return the features [proposals, 2048] of `boxes` [proposals, 4], which are in pixels."""
        features = []
        for batch in boxes.split(ROI_BATCH_SIZE_BY_DEVICE[boxes.device.type]):
            pooled = roi_align(
                feature_map,
                [batch],
                ROI_OUTPUT_SIZE,
                1 / FEATURE_STRIDE,
                sampling_ratio=0,
                aligned=False,
            )
            pooled = pooled.contiguous(memory_format=torch.channels_last)
            features.append(self.head(pooled).mean((2, 3), dtype=torch.float32))
        return torch.cat(features)


def load_network(path: Path) -> tuple[VinvlNetwork, list[int]]:
    """Return the checkpoint's network, and the block counts that its keys imply."""
    state = read_state_dict(path)
    block_counts = [_count_blocks(state, f"backbone.body.layer{stage}.") for stage in (1, 2, 3)]
    with torch.device("meta"):
        network = VinvlNetwork(block_counts)
    meta_state = network.state_dict()
    shapes = {convert_checkpoint_key(key): tensor.shape for key, tensor in meta_state.items()}
    check_state_dict_keys(state, shapes, path, "VinVL X152-C4")
    network_state = {key: state[convert_checkpoint_key(key)] for key in meta_state}
    network.load_state_dict(network_state, assign=True)
    _fuse_batch_norms(network)
    return network.eval().requires_grad_(False), block_counts


def convert_checkpoint_key(key: str) -> str:
    """Convert a key of `VinvlNetwork.state_dict()` to the official checkpoint's key."""
    module_name, _, remainder = key.partition(".")
    return CHECKPOINT_PREFIX_BY_MODULE[module_name] + remainder


def _create_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, groups: int = 1
) -> tuple[nn.Module, nn.Module]:
    padding = kernel_size // 2
    conv = OneDnnConv2d(
        in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
    )
    return conv, FrozenBatchNorm2d(out_channels, eps=0)


def _create_stage(
    block_count: int, in_channels: int, channels: int, stride: int = 2
) -> nn.Sequential:
    first_block = Bottleneck(in_channels, channels, stride)
    other_blocks = [Bottleneck(channels, channels, 1) for _ in range(block_count - 1)]
    return nn.Sequential(first_block, *other_blocks)


def _count_blocks(state: StateDict, prefix: str) -> int:
    return len({key.removeprefix(prefix).split(".")[0] for key in state if key.startswith(prefix)})


def _fuse_batch_norms(network: nn.Module) -> None:
    """Fuse each frozen BatchNorm, whose epsilon is 0, into the preceding convolution."""
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (_, conv), (name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, FrozenBatchNorm2d):
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight,
                    None,
                    norm.running_mean,
                    norm.running_var,
                    0,
                    norm.weight,
                    norm.bias,
                )
                parent.add_module(name, nn.Identity())
