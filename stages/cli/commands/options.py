"""The option types that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Split = Annotated[Literal["val", "test"], typer.Option(help="The split whose scores are shown.")]
TableFormat = Annotated[
    Literal["markdown", "csv", "latex"], typer.Option("--format", help="The format of the table.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Images = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        file_okay=False,
        help="The directory of the images, for the metric clipscore. Not needed for a workspace's "
        "own images and references.",
    ),
]
ImageColumn = Annotated[
    str | None,
    typer.Option(help="The name of the caption file's image column, if it is not detected."),
]
CaptionColumn = Annotated[
    str | None,
    typer.Option(help="The name of the caption file's caption column, if it is not detected."),
]
TokenizerName = Literal["ptb", "unicode"]
Tokenizer = Annotated[
    TokenizerName,
    typer.Option(help="`ptb` as in COCO's metrics, or `unicode` for languages other than English."),
]
