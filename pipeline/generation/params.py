"""The schemas of the `validation` and `predict` sections of params.yaml."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ..common.schema import BaseParams


class BeamParams(BaseParams):
    beam_size: int = Field(default=3, ge=1, le=1000)
    """The number of beams in beam search."""
    max_words: int = Field(default=20, ge=1, le=1000)
    """The maximum number of generated tokens, including the end token. Longer captions are
    truncated."""
    length_penalty: float = Field(default=0.0, ge=0, le=10)
    """Beams are ranked by log-probability / length ** `length_penalty`."""
    block_trigrams: bool = False
    """Never generate the same trigram twice in a caption."""


class SearchParams(BeamParams):
    method: Literal["beam", "sample"] = "beam"
    """`beam` for beam search, or `sample` to sample one caption."""
    top_k: int | None = Field(default=None, ge=1)
    """For `sample`: sample among the `top_k` most probable tokens; null for all."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """For `sample`: after `top_k`, keep the fewest tokens whose total probability reaches `top_p`
    (nucleus sampling)."""
    sample_seed: int = Field(default=0, ge=0)
    """For `sample`: this seed and an image's id determine the image's caption."""

    @model_validator(mode="after")
    def _check_method_params(self) -> Self:
        if self.method == "beam" and (self.top_k or self.top_p < 1):
            raise ValueError(
                f"top_k and top_p need method `sample`, got top_k {self.top_k} and top_p "
                f"{self.top_p} with `beam`. Change method, or set them to null and 1.0"
            )
        if self.method == "sample" and self.length_penalty:
            raise ValueError(
                f"length_penalty needs method `beam`, got {self.length_penalty} with `sample`. "
                "Change method, or set it to 0.0"
            )
        return self
