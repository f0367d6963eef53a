"""The vocab stage."""

import pandas as pd

from pipeline.common.progress import log
from pipeline.text.corpus import Corpus, group_by_image
from pipeline.text.params import FinetuneParams, VocabParams
from pipeline.text.tokenizers import TOKENIZERS, check_word_segmentation
from pipeline.text.vocabulary import Vocabulary

from .common import paths
from .common.command import run_command
from .common.stage import run_stage


def main() -> None:
    """Build the vocabulary from the training captions, and encode the train and val splits.

    Example: python -m stages.vocab
    """
    with run_stage("vocab") as stage:
        params = stage.get_params("vocab", VocabParams)
        tokenize = TOKENIZERS[stage.get_value("tokenizer")]
        base_directory = stage.get_params("finetune", FinetuneParams).directory
        base_words = Vocabulary.load(base_directory).words if base_directory else []
        captions = pd.read_parquet(paths.CAPTIONS)
        splits = {split: captions[captions["split"] == split] for split in ("train", "val")}
        tokens = {split: list(map(tokenize, rows["caption"])) for split, rows in splits.items()}
        check_word_segmentation(tokens["train"])
        vocabulary = Vocabulary.build(tokens["train"], params.min_count, base_words)

        output_directory = stage.create_output_directory(paths.VOCAB)
        vocabulary.save(output_directory)
        for split, rows in splits.items():
            encoded = group_by_image(rows["image_id"], vocabulary.encode(tokens[split]))
            Corpus.save(encoded, output_directory / f"{split}.parquet")
        origin = f", {len(base_words)} of them from {base_directory}" if base_directory else ""
        log(f"The vocabulary has {len(vocabulary.words)} words{origin}.")


if __name__ == "__main__":
    run_command(main)
