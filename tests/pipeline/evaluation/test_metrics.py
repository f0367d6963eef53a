"""The built-in metrics, against pycocoevalcap."""

import json
import os
import random
import shutil
import sys
from collections import defaultdict

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from pipeline.common.errors import DualcapError
from pipeline.evaluation.caption_statistics import compute_caption_statistics
from pipeline.evaluation.corenlp import ensure_corenlp_jars
from pipeline.evaluation.java import find_pycocoevalcap_file
from pipeline.evaluation.metrics import spice
from pipeline.evaluation.metrics.registry import create_metric
from pipeline.evaluation.scoring import (
    EvaluationSet,
    build_signatures,
    compute_corpus_scores,
    compute_scores,
    compute_statistics,
)
from tests.support.in_process import InProcessWorkspace
from tests.support.workspaces import Workspace

from .samples import PYTHON_METRICS, create_evaluation_set

PUBLISHED_SCORES = {"BLEU-1": 57.940, "BLEU-2": 40.439, "BLEU-3": 27.854, "BLEU-4": 19.083}
PUBLISHED_SCORES |= {"METEOR": 19.525, "ROUGE-L": 39.625, "CIDEr": 59.990, "SPICE": 13.289}
PYCOCOEVALCAP_SCRIPT = """
import json
from pycocotools.coco import COCO
from pycocoevalcap.eval import COCOEvalCap
coco = COCO("references.json")
results = coco.loadRes("results.json")
evaluation = COCOEvalCap(coco, results)
evaluation.params["image_id"] = results.getImgIds()
evaluation.evaluate()
print(json.dumps(list(evaluation.eval.values())))
"""


@pytest.fixture
def require_metric(skip_or_fail):
    def check_metric(name):
        for result in create_metric(name).check_requirements():
            if result.status == "fail":
                skip_or_fail(result.text)

    return check_metric


def run_score(directory, *arguments):
    workspace = InProcessWorkspace(directory)
    return json.loads(workspace.run_dualcap("score", *arguments, "--json").stdout)


@pytest.mark.parametrize("seed", range(10))
def test_bleu_rouge_and_cider_equal_pycocoevalcap(seed):
    rng = random.Random(seed)
    words = [f"w{index}" for index in range(rng.choice([2, 5, 30]))]

    def generate_sentence(min_length):
        return " ".join(rng.choices(words, k=rng.randint(min_length, rng.choice([3, 12, 90]))))

    references = {
        str(index): [generate_sentence(1) for _ in range(rng.randint(1, 6))] for index in range(25)
    }
    captions = {image_id: generate_sentence(0) for image_id in references}
    results = {image_id: [caption] for image_id, caption in captions.items()}
    expected_corpus, expected_per_image = Bleu(4).compute_score(references, results, verbose=0)
    for scorer in Rouge(), Cider():
        corpus_score, image_scores = scorer.compute_score(references, results)
        expected_corpus.append(corpus_score)
        expected_per_image.append(image_scores)
    [statistics] = compute_statistics([EvaluationSet(captions, references)], PYTHON_METRICS, "ptb")
    actual_corpus = [*compute_corpus_scores(statistics).values()]
    actual_per_image = [*compute_scores(statistics).values()]
    np.testing.assert_allclose(actual_corpus, 100 * np.array(expected_corpus), atol=1e-6)
    np.testing.assert_allclose(actual_per_image, 100 * np.array(expected_per_image), atol=1e-6)


def test_signatures_have_a_fixed_order_and_text():
    names = ["spice", "cider", "rouge", "meteor", "bleu"]
    signatures = build_signatures(create_evaluation_set("abc"), names, "ptb")
    assert [signature.partition("|references:")[0] for signature in signatures.values()] == [
        "bleu|corpus|length:closest|tokenizer:ptb|images:3",
        "meteor|1.5|en|norm|tokenizer:ptb|images:3",
        "rouge|beta:1.2|tokenizer:ptb|images:3",
        "cider|CIDEr-D|idf:scored-set|tokenizer:ptb|images:3",
        "spice|1.0|corenlp:3.6.0|tokenizer:ptb|images:3",
    ]


@pytest.mark.parametrize(
    "metrics",
    [
        "bleu,rouge,cider",
        pytest.param("meteor", marks=pytest.mark.slow),
        pytest.param("spice", marks=pytest.mark.spice),
    ],
)
def test_coco_caption_sample_has_its_published_scores(real_data, require_metric, metrics):
    for name in metrics.split(","):
        require_metric(name)
    scores = run_score(
        real_data / "fakecap", "references.json", "predictions.json", "--metrics", metrics
    )
    expected = {
        key: score
        for key, score in PUBLISHED_SCORES.items()
        if key.split("-")[0].lower() in metrics
    }
    actual = {key: scores[key] for key in scores.keys() & PUBLISHED_SCORES}
    assert actual == pytest.approx(expected, abs=1e-3)
    assert all(low < scores[key] < high for key, (low, high) in scores["intervals"].items())


@pytest.mark.spice
def test_raw_and_edge_case_captions_equal_pycocoevalcap(real_data, require_metric, tmp_path):
    require_metric("spice")
    coco = json.loads((real_data / "coco/captions_val2017.json").read_text())
    rows_by_image = defaultdict(list)
    for row in coco["annotations"]:
        rows_by_image[row["image_id"]].append(row)
    groups = [rows_by_image[image_id] for image_id in sorted(rows_by_image)[:120]]
    coco["annotations"] = [row for _, *rows in groups for row in rows]
    results = [{"image_id": row["image_id"], "caption": row["caption"]} for row, *_ in groups[:100]]
    edge_cases = ["", "...", "A man ||| on a\tbike \x07", "a dog in a park " * 12]
    edge_cases.append(groups[4][1]["caption"])
    for result, caption in zip(results, edge_cases, strict=False):
        result["caption"] = caption
    (tmp_path / "references.json").write_text(json.dumps(coco))
    (tmp_path / "results.json").write_text(json.dumps(results))
    scores = run_score(tmp_path, "references.json", "results.json")

    # pycocoevalcap writes into its own directory, and downloads CoreNLP unless the jars are there.
    package = shutil.copytree(find_pycocoevalcap_file(""), tmp_path / "pycocoevalcap")
    (package / "__init__.py").touch()
    for jar in ensure_corenlp_jars(spice.SCORER):
        (package / "spice/lib" / jar.name).symlink_to(jar)
    workspace = Workspace(tmp_path)
    workspace.env["PATH"] = (
        f"{spice.SCORER.find_java().path.parent}{os.pathsep}{os.environ['PATH']}"
    )
    output = workspace.read_stdout(sys.executable, "-c", PYCOCOEVALCAP_SCRIPT)
    expected = [100 * score for score in json.loads(output.splitlines()[-1])]
    assert [scores[key] for key in PUBLISHED_SCORES] == pytest.approx(expected, abs=0.01)


@pytest.mark.spice
def test_spice_scores_several_systems_with_shared_references(require_metric):
    require_metric("spice")
    references = {"1": ["a red bird"], "2": ["a blue car"]}
    systems = [["a red bird", "a green tree"], ["a bird", "a blue car"]]
    evaluation_sets = [create_evaluation_set(captions, references) for captions in systems]
    results = compute_statistics(evaluation_sets, ["spice"], "ptb")
    actual = [compute_scores(statistics)["SPICE"] for statistics in results]
    np.testing.assert_allclose(actual, [[100, 0], [200 / 3, 100]])


@pytest.mark.slow
def test_meteor_keeps_captions_aligned_despite_line_breaks_and_separators(require_metric):
    require_metric("meteor")
    nouns = ["cat", "dog", "hen"] * 3
    sentences = [f"a {noun} sits on a mat" for noun in nouns]
    references = {str(index): [sentence] for index, sentence in enumerate(sentences)}
    separators = ["\r", "\n", "\v", "\f", "\u2028", "\u2029", "\x85", "\0 ", "\x1b "]
    multiline_captions = [
        sentence.replace(" ", separator, 1).upper()
        for sentence, separator in zip(sentences, separators, strict=True)
    ]
    prefixed_captions = [f"||| {sentence}" for sentence in sentences]
    evaluation_sets = [
        create_evaluation_set(captions, references)
        for captions in (multiline_captions, prefixed_captions)
    ]
    multiline, prefixed = compute_statistics(evaluation_sets, ["meteor", "rouge"], "ptb")
    np.testing.assert_allclose([*compute_scores(multiline).values()], 100)
    assert len(set(compute_scores(prefixed)["METEOR"])) == 1
    assert 30 < compute_corpus_scores(prefixed)["METEOR"] < 100


def test_caption_over_the_length_limit_is_rejected_only_by_that_metric(require_metric):
    require_metric("meteor")
    evaluation_set = create_evaluation_set(
        ["word " * 5000, "a cat"], {"7": ["a word"], "8": ["a cat"]}
    )
    [statistics] = compute_statistics([evaluation_set], PYTHON_METRICS, "ptb")
    assert compute_corpus_scores(statistics)["ROUGE-L"] == pytest.approx(50, abs=0.1)
    with pytest.raises(DualcapError, match=r"METEOR takes captions of up to(.|\n)*\n  7$"):
        compute_statistics([evaluation_set], ["meteor"], "ptb")


def test_caption_statistics_count_words_dangling_endings_and_novel_captions():
    captions = ["a man next to a", "A man.", "", "a cat with"]
    expected = {"mean_words": 2.5, "distinct_words": 6, "dangling_percent": 50, "novel_percent": 75}
    assert compute_caption_statistics(captions, "ptb", {"a man"}) == expected
