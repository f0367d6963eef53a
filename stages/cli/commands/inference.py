"""The options and help of the commands that run a trained model."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from .options import (
    AsJson,
    CaptionColumn,
    ImageColumn,
)

# A string, because Path would reduce ./alice/birds to the hub id alice/birds.
Model = Annotated[
    str | None,
    typer.Option(
        help="A model directory, `pretrained`, or OWNER/NAME on the Hugging Face hub. By default "
        "the workspace's best model on validation; outside a workspace, `pretrained`."
    ),
]
BeamSize = Annotated[
    int | None, typer.Option(help="Use beam search with this many beams. By default the model's.")
]
MaxWords = Annotated[
    int | None,
    typer.Option(
        help="The maximum number of tokens, including the end token. By default the model's."
    ),
]
Device = Annotated[
    str | None,
    typer.Option(help="`cpu`, `cuda` or `cuda:N`. By default DUALCAP_DEVICE, or else any GPU."),
]

app = typer.Typer()


@app.command()
def caption(
    photos: Annotated[
        list[Path], typer.Argument(exists=True, help="Image files, or directories of them.")
    ],
    model: Model = None,
    beam_size: BeamSize = None,
    num_captions: Annotated[
        int | None,
        typer.Option(help="Print this many captions per image. --json lists them as `candidates`."),
    ] = None,
    max_words: MaxWords = None,
    log_probs: Annotated[
        bool,
        typer.Option(
            "--log-probs", help="Print each caption's log-probability. --json adds `candidates`."
        ),
    ] = False,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Caption images, with the model's own feature extractors and search params.

    Example: dualcap caption holiday/ dog.jpg --model data/captioners/scst-seed-1
    """
    from pipeline.common.device import configure_process
    from pipeline.generation.options import SearchOptions

    from ..caption import build_records, caption_images, format_captions

    configure_process()
    options = SearchOptions.parse(beam_size, num_captions, max_words)
    results = caption_images(photos, model, options, device)
    if as_json:
        print(json.dumps(build_records(results, log_probs or num_captions is not None), indent=2))
    else:
        print(format_captions(results, log_probs))


@app.command()
def evaluate(
    images: Annotated[
        Path, typer.Option(exists=True, file_okay=False, help="The directory of the images.")
    ],
    captions: Annotated[
        Path, typer.Option(exists=True, help="The reference captions, in any format of `init`.")
    ],
    model: Model = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="`train`, `val`, `test` or `all`. By default `test`, or else `val`; `all` if the "
            "data has neither."
        ),
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            help="Comma-separated metric names, as for `score`. By default the workspace's "
            "`evaluate.metrics`, or else bleu,rouge,cider."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False,
            help="The COCO results file to write. By default MODEL-CAPTIONS-SPLIT.json, numbered "
            "if that file holds other results.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the results file if it has other content.")
    ] = False,
    overlap: Annotated[
        Literal["error", "exclude", "include"],
        typer.Option(help="What to do with images that the model was trained on."),
    ] = "error",
    beam_size: BeamSize = None,
    max_words: MaxWords = None,
    device: Device = None,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    split_column: Annotated[
        str | None,
        typer.Option(help="The name of the caption file's split column, if it is not detected."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Caption a data set with a trained model, write a results file, and score it.

    Example: dualcap evaluate --images flickr8k/images --captions flickr8k/Flickr8k.token.txt
    """
    from pipeline.common.device import configure_process, select_device
    from pipeline.datasets.params import ColumnParams
    from pipeline.generation.options import SearchOptions

    from ..evaluate import DataOptions, evaluate_model, format_evaluation

    configure_process()
    columns = ColumnParams(image=image_column, caption=caption_column, split=split_column)
    data = DataOptions(images, captions, columns, split, overlap)
    search = SearchOptions.parse(beam_size, None, max_words)
    with select_device(device):
        result = evaluate_model(model, data, search, metrics, out, overwrite)
    print(json.dumps(result, indent=2) if as_json else format_evaluation(result))


@app.command()
def submit(
    name: Annotated[
        str, typer.Option(help="The method's name, used in the results files' names.")
    ] = "dualcap",
    model: Annotated[
        Path | None, typer.Option(help="A model directory. By default the SCST ensemble.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The zip file to write.")] = Path("submission.zip"),
) -> None:
    """Caption COCO's val2014 and test2014, and write and check the zip for its test server.

    Example: dualcap submit --name dcct
    """
    from pipeline.common.device import configure_process

    from ..submit import submit_captions

    configure_process()
    submit_captions(name, model, out)
