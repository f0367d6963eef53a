"""An exponential moving average (EMA) of a model's weights."""

from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

Tensors = list[Tensor] | tuple[Tensor, ...]


def create_ema_model(model: nn.Module, max_decay: float) -> AveragedModel:
    """Create an EMA copy of `model`, whose decay after n updates is min(max_decay, n / (n + 9)).

    Without that warm-up, the initial weights would dominate the average of a short run.
    """

    def update_averages(averages: Tensors, weights: Tensors, update_count: Tensor | int) -> None:
        decay = min(max_decay, int(update_count) / (int(update_count) + 9))
        get_ema_multi_avg_fn(decay)(averages, weights, update_count)

    return AveragedModel(model, multi_avg_fn=update_averages, use_buffers=True)
