"""A caller's overrides of the search params that a model stores."""

from typing import Self

from pydantic import BaseModel, Field, ValidationError

from ..common.errors import DualcapError
from .params import SearchParams

BEAM_SEARCH = {"method": "beam", "top_k": None, "top_p": 1.0}


class SearchOptions(BaseModel, frozen=True):
    """None keeps the model's value."""

    beam_size: int | None = Field(default=None, ge=1, le=1000)
    num_captions: int | None = Field(default=None, ge=1, le=1000)
    max_words: int | None = Field(default=None, ge=1, le=1000)

    @classmethod
    def parse(cls, beam_size: int | None, num_captions: int | None, max_words: int | None) -> Self:
        """Validate the values. Raise DualcapError with the name of an invalid one."""
        try:
            options = cls(beam_size=beam_size, num_captions=num_captions, max_words=max_words)
        except ValidationError as error:
            lines = (
                f"{detail['loc'][0]} is {detail['input']!r}. {detail['msg']}."
                for detail in error.errors()
            )
            raise DualcapError("\n".join(lines)) from None
        if options.beam_size and (options.num_captions or 1) > options.beam_size:
            raise DualcapError(
                f"num_captions ({num_captions}) must be less than or equal to beam_size "
                f"({beam_size})."
            )
        return options

    def override(
        self, beam_size: int | None, num_captions: int | None, max_words: int | None
    ) -> Self:
        """Return a copy with those of the values that are not None."""
        return self.parse(
            self.beam_size if beam_size is None else beam_size,
            self.num_captions if num_captions is None else num_captions,
            self.max_words if max_words is None else max_words,
        )

    def apply_to_params(self, params: SearchParams) -> SearchParams:
        """Return `params` with these options, and with at least `num_captions` beams.

        `beam_size` selects beam search even if `params` samples.
        """
        values = params.model_dump() | (BEAM_SEARCH if self.beam_size else {})
        values["beam_size"] = self.beam_size or max(params.beam_size, self.num_captions or 1)
        values["max_words"] = self.max_words or params.max_words
        return SearchParams.model_validate(values)
