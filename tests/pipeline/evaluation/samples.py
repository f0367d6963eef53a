"""Inputs that the evaluation tests share."""

from pipeline.evaluation.comparison import score_systems
from pipeline.evaluation.scoring import EvaluationSet

PYTHON_METRICS = ["bleu", "rouge", "cider"]
REFERENCES = {"1": ["a red bird"], "2": ["two blue cats"], "3": ["one green hen"]}


def create_evaluation_set(captions, references=REFERENCES):
    """Assign `captions` to the first images of `references`."""
    return EvaluationSet(dict(zip(references, captions, strict=False)), references)


def create_system(
    captions, references=REFERENCES, tokenizer="ptb", metrics=PYTHON_METRICS, metric_params=None
):
    evaluation_sets = {"system": create_evaluation_set(captions, references)}
    return score_systems(evaluation_sets, metrics, tokenizer, metric_params)["system"]
