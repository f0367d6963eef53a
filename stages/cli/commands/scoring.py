"""The options and help of the commands that score and tokenize captions."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline.common.errors import DualcapError

from .options import (
    AsJson,
    CaptionColumn,
    ImageColumn,
    Images,
    Tokenizer,
)

app = typer.Typer()


@app.command()
def score(
    references: Annotated[
        Path,
        typer.Argument(
            exists=True, help="The reference captions: COCO's annotations, or any caption file."
        ),
    ],
    predictions: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            help="The captions to score: a COCO results file, the output of `caption --json`, or "
            "any caption file.",
        ),
    ],
    metrics: Annotated[
        str,
        typer.Option(
            help="Comma-separated names of modules in pipeline/evaluation/metrics. meteor needs "
            "Java, spice needs Java 8 or 11, and clipscore needs --images."
        ),
    ] = "bleu,meteor,rouge,cider,spice",
    images: Images = None,
    tokenizer: Tokenizer = "ptb",
    training: Annotated[
        Path | None,
        typer.Option(exists=True, help="The training captions, to count the novel predictions."),
    ] = None,
    per_image: Annotated[
        Path | None, typer.Option(help="Write each image's scores to this Parquet file.")
    ] = None,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    as_json: AsJson = False,
) -> None:
    """Score a results file with the COCO metrics, with confidence intervals and signatures.

    Example: dualcap score captions_val2014.json results.json --metrics bleu,rouge,cider
    """
    from pipeline.datasets.params import ColumnParams
    from pipeline.evaluation.params import parse_metric_names

    from ..score import format_scores, score_file

    columns = ColumnParams(image=image_column, caption=caption_column)
    result = score_file(
        references,
        predictions,
        parse_metric_names(metrics),
        tokenizer,
        training,
        per_image,
        columns,
        images,
    )
    print(json.dumps(result, indent=2) if as_json else format_scores(result))


@app.command()
def tokenize(tokenizer: Tokenizer = "ptb") -> None:
    """Tokenize standard input, one caption per line, as the metrics do.

    Example: echo "A dog's ball." | dualcap tokenize
    """
    from pipeline.text.tokenizers import TOKENIZERS

    # Bytes, so that only \n ends a line and the locale has no effect.
    for line_number, line in enumerate(sys.stdin.buffer, 1):
        try:
            tokens = TOKENIZERS[tokenizer](line.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise DualcapError(
                f"Line {line_number} is not UTF-8. Save the input as UTF-8."
            ) from None
        sys.stdout.buffer.write(f"{' '.join(tokens)}\n".encode())
        sys.stdout.flush()
