"""Compile a model's forward functions with `torch.compile`, with a fallback to eager mode."""

import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from ..common import distributed
from ..common.errors import DualcapError
from ..common.progress import log
from ..models.caption_model import CaptionModel
from ..models.decoder import DecoderForward, Memory
from ..models.layers import Streams

MIN_STEPS_TO_COMPILE = 400
"""Per epoch. A shorter run does not amortize the minutes that compilation takes."""
RECOMPILE_LIMIT = 32

T = TypeVar("T")


class CompiledFunctions(NamedTuple):
    """Compiled equivalents of a model's methods. None selects the model's own method."""

    encode: Callable[[Streams], Memory] | None = None
    decoder_forward: DecoderForward | None = None


EAGER = CompiledFunctions()


def should_compile(device: torch.device, steps_per_epoch: int) -> bool:
    """Return whether to compile: as DUALCAP_COMPILE says, or else for long runs on a GPU."""
    override = os.environ.get("DUALCAP_COMPILE", "")
    if override not in ("", "0", "1"):
        raise DualcapError(f"DUALCAP_COMPILE must be 0 or 1, not {override!r}.")
    if distributed.get_world_size() > 1:  # one rank cannot repeat a failed step without the others
        return False
    if override:
        return override == "1"
    return device.type == "cuda" and steps_per_epoch >= MIN_STEPS_TO_COMPILE


def compile_functions(model: CaptionModel, microbatch_count: int) -> CompiledFunctions:
    """Compile the encoder's and the decoder's forward passes. `model` is not modified."""
    log("Compiling the model, which takes minutes. DUALCAP_COMPILE=0 disables compilation.")
    # CUDA graphs are recorded per sequence of shapes in a step, and microbatches multiply those.
    mode = "reduce-overhead" if microbatch_count == 1 else "default"
    return CompiledFunctions(
        encode=torch.compile(model.encode, mode=mode),
        decoder_forward=torch.compile(model.decoder.forward, mode=mode),
    )


class CompiledRunner:
    """Runs steps with a model's compiled functions, and in eager mode after any failure."""

    def __init__(self, model: CaptionModel, microbatch_count: int) -> None:
        self._model = model
        self._microbatch_count = microbatch_count
        self._functions: CompiledFunctions | None = None
        self.has_failed = False

    def run_step(self, step: Callable[[CompiledFunctions], T]) -> T:
        """Return `step(functions)`. `step` must be idempotent: it is repeated after a failure."""
        if not self.has_failed:
            try:
                if self._functions is None:
                    self._functions = compile_functions(self._model, self._microbatch_count)
                torch.compiler.cudagraph_mark_step_begin()
                with torch._dynamo.config.patch(recompile_limit=RECOMPILE_LIMIT):
                    return step(self._functions)
            except DualcapError:
                raise
            except Exception as error:  # an error that is not the compiler's recurs in eager mode
                self.has_failed = True
                log(f"Compiling failed, so training continues in eager mode: {str(error)[:300]}")
            torch.compiler.reset()
        return step(EAGER)
