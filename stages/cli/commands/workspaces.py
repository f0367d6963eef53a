"""The options and help of the commands that create and maintain a workspace."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.common.errors import DualcapError

from .options import CaptionColumn, ImageColumn

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The workspace's directory: new or empty.")],
    preset: Annotated[
        str | None,
        typer.Option(
            help="The preset to start from. By default `demo`; with --images, `finetune` for "
            "English captions and `siglip2` for others; with imported features, `small`."
        ),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A directory of your images.")
    ] = None,
    captions: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            help="The images' captions: CSV, TSV, Excel, Parquet, JSON, JSON Lines, a Flickr token "
            "file, or a directory of .txt files. By default the image directory. Repeat the option "
            "to give one file for each split.",
        ),
    ] = None,
    track_data: Annotated[
        bool,
        typer.Option(
            "--track-data",
            help="Copy the images and captions to data/raw, so that each branch has its version.",
        ),
    ] = False,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    split_column: Annotated[
        str | None,
        typer.Option(help="The name of the caption file's split column, if it is not detected."),
    ] = None,
    regions: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            help="Region features to import: a TSV or HDF5 file, or a directory of them. Without "
            "--captions, they must be COCO's.",
        ),
    ] = None,
    grids: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            help="Grid features to import: an HDF5 file, or a directory of them. Without "
            "--captions, they must be COCO's.",
        ),
    ] = None,
) -> None:
    """Create a workspace: a git and DVC repository with the code and params.

    Example: dualcap init birds --images images --captions captions.csv
    """
    from pipeline.datasets.params import ColumnParams

    from ..default_preset import choose_preset
    from ..workspace import build_data_params, build_download_params, create_workspace

    files = {name: file for name, file in [("regions", regions), ("grids", grids)] if file}
    if captions and not (images or files):
        raise DualcapError("--captions needs --images, or features: --regions or --grids.")
    columns = ColumnParams(image=image_column, caption=caption_column, split=split_column)
    caption_sources = captions or ([images] if images else [])
    download, caption_texts = (
        build_download_params(images, caption_sources, columns) if caption_sources else ({}, [])
    )
    data_params = build_data_params(download, files)
    if not preset and images and not files:
        preset, language_params = choose_preset(caption_texts)
        data_params |= language_params
    create_workspace(folder, preset or ("small" if files else "demo"), data_params, track_data)


@app.command()
def preset(
    name: Annotated[
        str | None, typer.Argument(help="The preset to apply. Omit it to list the presets.")
    ] = None,
) -> None:
    """List the presets, or rewrite params.yaml to one.

    Example: dualcap preset small
    """
    from .. import presets

    if name is None:
        for preset_name, description in presets.read_preset_descriptions().items():
            print(f"{preset_name:<11} {description}")
    else:
        presets.apply_preset(name)


@app.command()
def doctor() -> None:
    """Check that the current params can run on this machine, and show how to fix each failure.

    Example: dualcap preset dcct && dualcap doctor
    """
    from ..doctor import run_doctor

    raise typer.Exit(0 if run_doctor() else 1)


@app.command()
def clean(
    remove_all: Annotated[
        bool,
        typer.Option(
            "--all",
            help="Also delete unfinished runs, the shards kept for reuse, and TensorBoard's logs.",
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be deleted, and delete nothing.")
    ] = False,
) -> None:
    """Show and free the scratch space in .work. Outputs and running stages are not affected.

    Example: dualcap clean --dry-run
    """
    from ..clean import clean_scratch_directory
    from ..tables import render_table

    table = clean_scratch_directory(remove_all, dry_run)
    print(render_table(table, "markdown") if table.rows else "There is no scratch space to free.")
