"""The evaluate stage."""

import pandas as pd

from pipeline.common.files import write_json
from pipeline.common.progress import log
from pipeline.evaluation.caption_statistics import normalize_captions
from pipeline.evaluation.headline import build_headline_metrics
from pipeline.evaluation.metrics.registry import list_image_metrics
from pipeline.evaluation.params import SELECTION_KEY, EvaluateParams
from pipeline.evaluation.split_scores import (
    PhaseSystems,
    describe_split,
    group_references,
    has_unknown_training_images,
    read_predictions,
    score_split,
)
from pipeline.evaluation.summary import UNCHECKED_OVERLAP_WARNING, format_summary
from pipeline.text.params import FinetuneParams

from .common import paths
from .common.command import run_command
from .common.stage import run_stage
from .source import open_catalog_images


def main() -> None:
    """Score the predictions with the metrics in `evaluate.metrics`.

    Example: python -m stages.evaluate
    """
    with run_stage("evaluate") as stage:
        params = stage.get_params("evaluate", EvaluateParams)
        seeds = stage.get_value("seeds")
        tokenizer = stage.get_value("tokenizer")
        base_directory = stage.get_params("finetune", FinetuneParams).directory
        is_overlap_unchecked = base_directory and has_unknown_training_images(
            base_directory / paths.TRAINING_IMAGES.name
        )
        phases = {
            phase: PhaseSystems(
                seeds=[paths.format_system_name(phase, seed) for seed in seeds],
                ensemble=paths.format_system_name(phase, *seeds),
            )
            for phase in paths.PHASES
        }
        captions = pd.read_parquet(paths.CAPTIONS)
        training_captions = normalize_captions(
            captions.query("split == 'train'").caption, tokenizer
        )
        file_hashes = pd.read_parquet(paths.IMAGES).set_index("image_id")["sha256"].to_dict()
        images = open_catalog_images() if list_image_metrics(params.metrics) else None

        results = {}
        metrics_files = {}
        for split in paths.SCORED_SPLITS:
            references = group_references(captions, split)
            predictions = {
                system: read_predictions(paths.get_predictions_path(system, split))
                for phase in phases
                for system in paths.list_systems(phase, seeds)
            }
            result = score_split(
                predictions, references, phases, params, tokenizer, training_captions, images
            )
            description = describe_split(references, file_hashes)
            if is_overlap_unchecked:
                description["base_model_overlap"] = "unchecked"
            metrics_files[split] = result.build_metrics_file(description)
            write_json(stage.get_output_path(paths.get_metrics_path(split)), metrics_files[split])
            scores_path = stage.get_output_path(paths.get_scores_path(split))
            result.per_image_table.to_parquet(scores_path, index=False)
            for name, scores in result.scores.items():
                log(f"{split} {name}: {SELECTION_KEY} {scores[SELECTION_KEY]:.1f}")
            results[split] = result
        headline_metrics = build_headline_metrics(metrics_files, paths.PHASES[-1])
        write_json(stage.get_output_path(paths.HEADLINE_METRICS), headline_metrics)

        # The examples are from the last split, which is test.
        examples = {phase: predictions[systems.ensemble] for phase, systems in phases.items()}
        summary = format_summary(results, examples, references)
        if is_overlap_unchecked:
            log(UNCHECKED_OVERLAP_WARNING)
            summary += f"\n{UNCHECKED_OVERLAP_WARNING}\n"
        stage.get_output_path(paths.SUMMARY).write_text(summary, encoding="utf-8")
        log(f"All scores and a few captions are in {paths.SUMMARY}.")


if __name__ == "__main__":
    run_command(main)
