"""The options and help of the commands that compare runs."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from .options import AsJson, Images, Split, TableFormat, TokenizerName

RUN_HELP = (
    "a branch, tag, commit or experiment, `workspace`, or a results file. A suffix such as :xe or "
    ":scst-ensemble selects a model other than the mean of the SCST seeds."
)
RevisionSplit = Annotated[
    Literal["val", "test"] | None,
    typer.Option(help="The split on which revisions are compared. By default val."),
]
ResultsReferences = Annotated[
    Path | None,
    typer.Option(
        exists=True, help="The reference captions for results files. By default the catalog's."
    ),
]
ResultsMetrics = Annotated[
    str | None,
    typer.Option(
        help="Comma-separated metrics for results files. By default the first revision's, or "
        "bleu,rouge,cider."
    ),
]
ResultsTokenizer = Annotated[
    TokenizerName | None,
    typer.Option(help="The tokenizer for results files. By default the first revision's, or ptb."),
]

app = typer.Typer()


@app.command()
def compare(
    a: Annotated[str, typer.Argument(help=f"The baseline: {RUN_HELP}")],
    b: Annotated[str, typer.Argument(help=f"The run to compare with it: {RUN_HELP}")] = "workspace",
    split: RevisionSplit = None,
    references: ResultsReferences = None,
    images: Images = None,
    metrics: ResultsMetrics = None,
    tokenizer: ResultsTokenizer = None,
    top: Annotated[
        int,
        typer.Option(min=0, help="The number of most improved and most degraded images to show."),
    ] = 5,
    table_format: TableFormat = "markdown",
    as_json: AsJson = False,
) -> None:
    """Compare two runs: what differs, and whether the scores differ significantly.

    Example: dualcap compare main wider
    """
    from ..compare import compare_runs, format_comparison
    from ..runs import ScoringOptions

    options = ScoringOptions(split, references, images, metrics, tokenizer)
    result = compare_runs((a, b), options, top)
    print(json.dumps(result, indent=2) if as_json else format_comparison(result, table_format))


@app.command()
def table(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="REV...", help=f"The rows, baseline first. Each is {RUN_HELP}"),
    ],
    name: Annotated[
        list[str] | None,
        typer.Option(help="A row's name. Repeat it for each row, in order. By default REV."),
    ] = None,
    scores: Annotated[
        str | None,
        typer.Option(help="Comma-separated score columns, such as BLEU-4,CIDEr. By default all."),
    ] = None,
    params: Annotated[
        bool, typer.Option(help="Show a column for each param that differs between the rows.")
    ] = True,
    split: RevisionSplit = None,
    references: ResultsReferences = None,
    images: Images = None,
    metrics: ResultsMetrics = None,
    tokenizer: ResultsTokenizer = None,
    table_format: TableFormat = "markdown",
) -> None:
    """Put any number of runs in one table, with significance marks against the first.

    Example: dualcap table main wider --name Baseline --name Wider --format latex > table.tex
    """
    from ..runs import ScoringOptions
    from ..score_table import build_run_table
    from ..tables import print_table

    options = ScoringOptions(split, references, images, metrics, tokenizer)
    print_table(build_run_table(runs, name or runs, options, scores, params), table_format)


@app.command()
def ablate(
    ablation: Annotated[
        str,
        typer.Argument(
            help="dcct or dlct for that paper's table, the name of another file in "
            "presets/ablations, or the path of a YAML file (see docs/experiments.md).",
        ),
    ],
    row: Annotated[
        list[str] | None, typer.Option(help="Run only this row. Can be repeated.")
    ] = None,
    split: Split = "val",
    table_format: TableFormat = "markdown",
) -> None:
    """Run an ablation's rows as DVC experiments, and print the table.

    Finished work is reused, so run it again to resume, or to print another format.

    Example: dualcap ablate dcct --format latex > table.tex
    """
    from ..ablate import run_ablation
    from ..tables import print_table

    print_table(run_ablation(ablation, row or [], split), table_format)
