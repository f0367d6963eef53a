"""The demo as shipped, with the real CLIP and DETR."""

import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from pipeline.evaluation.scoring import EvaluationSet, compute_corpus_scores, compute_statistics
from pipeline.generation.params import SearchParams
from pipeline.generation.predict import predict_token_ids
from pipeline.models.inputs import FeatureLoader
from pipeline.models.model_io import SavedModel
from pipeline.text.corpus import Corpus
from pipeline.text.vocabulary import Vocabulary
from pipeline.training.params import ScstParams
from pipeline.training.reward import RewardContext, WeightedReward
from pipeline.training.scst import SelfCritical

pytestmark = [pytest.mark.weights, pytest.mark.tutorial, pytest.mark.xdist_group("demo")]


@pytest.mark.parametrize("phase", ["xe", "scst"])
def test_cider_halves_when_features_are_shuffled_between_images(demo, phase):
    data_directory = demo.directory / "data"
    table = pd.read_parquet(data_directory / "catalog/captions.parquet").query("split == 'test'")
    references = table.groupby("image_id")["caption"].apply(list).to_dict()
    image_ids = list(references)
    feature_loader = FeatureLoader(
        {name: data_directory / name for name in ("grids", "regions")},
        image_ids,
        torch.device("cpu"),
    )
    saved = SavedModel.load(data_directory / "models/seed-1" / phase, feature_loader)

    def compute_cider(feature_image_ids):
        token_ids = predict_token_ids(
            [saved.model], feature_loader, feature_image_ids, SearchParams(), "test"
        ).tolist()
        captions = map(saved.vocabulary.decode, token_ids)
        evaluation_set = EvaluationSet(dict(zip(image_ids, captions, strict=True)), references)
        [statistics] = compute_statistics([evaluation_set], ["cider"], "ptb")
        return compute_corpus_scores(statistics)["CIDEr"]

    cider = compute_cider(image_ids)
    assert cider == pytest.approx(demo.read_json("metrics/test.json")[phase]["CIDEr"], abs=1e-3)
    assert cider >= 2 * compute_cider(random.Random(0).sample(image_ids, len(image_ids)))


def test_scst_raises_the_training_reward(demo):
    rewards = pd.read_csv(demo.directory / "plots/scst-seed-1.csv")["reward"].dropna()
    assert rewards.iloc[-1] > rewards.iloc[0]

    # Much of the increase occurs within the first epoch, so also compare the final models.
    data_directory = demo.directory / "data"
    corpus = Corpus.load(data_directory / "vocab/train.parquet")
    feature_loader = FeatureLoader(
        {name: data_directory / name for name in ("grids", "regions")}, [], torch.device("cpu")
    )
    params = ScstParams()
    context = RewardContext(
        corpus, Vocabulary.load(data_directory / "vocab"), feature_loader.device
    )
    objective = SelfCritical(
        params, corpus.image_ids, feature_loader, WeightedReward(params, context)
    )

    @torch.no_grad()
    def compute_reward(phase):
        saved = SavedModel.load(data_directory / "models/seed-1" / phase, feature_loader)
        _, reward = objective.compute_loss(saved.model.eval(), range(len(corpus.image_ids)))
        return reward

    assert compute_reward("scst") > 1.02 * compute_reward("xe")


def test_copied_model_outside_the_workspace_reproduces_the_test_predictions(demo, tmp_path):
    shutil.copytree(demo.directory / "data/captioners/scst-seed-1", tmp_path / "model")
    images = sorted(demo.directory.glob("data/download/scenes/test-*"))
    stdout = demo.read_stdout(
        "dualcap", "caption", *images, "--model", "model", "--json", cwd=tmp_path
    )
    assert [
        {"image_id": Path(row["image"]).name, "caption": row["caption"]}
        for row in json.loads(stdout)
    ] == demo.read_json("data/predictions/scst-seed-1-test.json")
