# `dualcap preset NAME` rewrites the values here and keeps the comments.
# A path that is not in use names the file presets/unused, because DVC cannot depend on null.

# One model is trained for each random seed. Several models also decode as an ensemble.
seeds: [1]

# The source of the images and captions.
download:
  # `demo` generates images of shapes; `coco` downloads COCO 2014; `folder` reads your data.
  source: demo
  # Settings of the `demo` source.
  demo:
    # Random seed of the generated images and captions.
    seed: 0
    # Number of training images to generate.
    train_images: 320
    # Number of validation images to generate.
    val_images: 40
    # Number of test images to generate.
    test_images: 40
  # Settings of the `coco` source.
  coco:
    # Download the 20 GB of images. Set to false if all features are imported.
    photos: true
    # Random seed that selects the subsets of the Karpathy splits.
    seed: 0
    # Size of the training subset, or null for all 113,287 images.
    train_images: null
    # Size of the validation subset, or null for all 5,000 images.
    val_images: null
    # Size of the test subset, or null for all 5,000 images.
    test_images: null
  # For `folder`: the image directory. Queued experiments need absolute or DVC-tracked paths.
  images: presets/unused
  # For `folder`: the caption file, or a directory of metadata files or per-image text files.
  captions: presets/unused
  # For `folder`: the caption file's column names, if they are not detected.
  columns:
    # Name of the column of image file names or ids, or null to detect it.
    image: null
    # Name of the caption column, or null to detect it.
    caption: null
    # Name of the split column, or null to detect it.
    split: null
  # For `folder`: the training images, as one name per line or as a caption file. Requires
  # `val_list`, `test_list` or both.
  train_list: presets/unused
  # For `folder`: the validation images, as one name per line or as a caption file.
  val_list: presets/unused
  # For `folder`: the test images, as one name per line or as a caption file.
  test_list: presets/unused
  # Skip missing and unreadable images, and list them in data/download/skipped.json.
  skip_unreadable: false

# The assignment of images to the training, validation and test splits.
catalog:
  # Fraction of the images assigned to val, by content hash, if the source has no val split.
  val_share: 0.1
  # Fraction of the images assigned to test, by content hash, if the source has no test split.
  test_share: 0.1

# Grid features: one vector for each cell of a backbone's feature map.
grids:
  # `clip`, `timm`, `detectron2` or another module of pipeline/extractors; `import` to read `file`;
  # `none` for a model without grids; or `seeded` for tests.
  extractor: clip
  # The path of the extractor's checkpoint, to load instead of downloading it.
  local_weights: presets/unused
  # `fp32`, or for `clip` and `timm`, `bf16`, which is faster on hardware that supports it.
  precision: fp32
  # For `import`: an HDF5 file in DLCT's layout, or a directory of them.
  file: presets/unused
  # An open_clip model, or a timm model such as vit_small_patch14_dinov2.lvd142m.
  model: RN50-quickgelu
  # For `clip`: one of the model's pretrained tags.
  weights: openai
  # For `clip` and `timm`: `squash` stretches the whole image; `crop` keeps its center square.
  resize: squash
  # For `clip` and `timm`: the index of the block or stage whose output is the grid. -1 is the last.
  layer: -1
  # For `clip` and `timm`: apply the backbone's final LayerNorm to the output of `layer`.
  final_norm: false
  # For `clip` and `timm`: if set, average-pool the grid to pool_size x pool_size cells.
  pool_size: null
  # For `timm`: the input's side in pixels; null for the size that the model was trained at.
  image_size: null
  # The params of the `detectron2` extractor.
  detectron2:
    # `X-101` (DLCT's configuration), a config of the model zoo, or a file in `config_folder`.
    config: X-101
    # A directory that contains `config` and each `_BASE_` file that it includes.
    config_folder: presets/unused
    # Overrides of the config, such as INPUT.MIN_SIZE_TEST=480.
    options: []
    # A URL, or OWNER/REPO/FILE on the Hugging Face hub; null for the config's published weights.
    weights: null

# Region features: one vector and one box for each detected object.
regions:
  # `detr`, `vinvl`, `detectron2` or another module of pipeline/extractors; `import` to read `file`;
  # `none` for a model without regions; or `seeded` for tests.
  extractor: detr
  # The path of the extractor's checkpoint, to load instead of downloading it. For `detr`, a
  # directory with model.safetensors and config.json.
  local_weights: presets/unused
  # `fp32`, or for `detr` and `vinvl`, `bf16`, which can change which regions are kept.
  precision: fp32
  # For `import`: a TSV or HDF5 file of features, or a directory of them.
  file: presets/unused
  # The maximum number of regions per image. Those with the highest scores are kept.
  max_regions: 10
  # For `detr`: the id of a Hugging Face repository.
  weights: facebook/detr-resnet-50
  # For `detr`: the input's shorter side in pixels. DETR was trained at up to 800, which is far
  # slower.
  short_side: 224
  # The params of the `detectron2` extractor.
  detectron2:
    # `X-101` (DLCT's configuration), a config of the model zoo, or a file in `config_folder`.
    config: X-101
    # A directory that contains `config` and each `_BASE_` file that it includes.
    config_folder: presets/unused
    # Overrides of the config, such as INPUT.MIN_SIZE_TEST=480.
    options: []
    # A URL, or OWNER/REPO/FILE on the Hugging Face hub; null for the config's published weights.
    weights: null
  # The params of the `vinvl` extractor.
  vinvl:
    # The id of a Hugging Face repository that has vinvl_vg_x152c4.pth. The default is a third
    # party's copy.
    weights: michelecafagna26/vinvl_vg_x152c4
    # Non-maximum suppression: 1 runs it within each class; 2 runs it once for all classes.
    filter: 1
    # The input's shorter side in pixels.
    short_side: 600
    # The number of region proposals that are classified per image.
    proposals: 300

# The tokenizer of the vocabulary, the reward and the metrics. `ptb` is that of COCO's metrics.
# `unicode` keeps words whole, and makes a token of each Chinese, Japanese or Thai character.
tokenizer: ptb

# The autocast precision of training steps. `bf16` is faster on hardware that supports it.
# Validation and prediction always run in fp32.
precision: fp32

# The trained model that initializes training, if any.
finetune:
  # The base model to fine-tune: `pretrained`, or a model directory copied out of data/. The `model`
  # section and the features must match it. `presets/unused` trains from scratch.
  model: presets/unused

# The vocabulary, which is built from the training captions.
vocab:
  # The minimum number of occurrences in the training captions for a word to enter the vocabulary.
  # Rarer words become <unk>.
  min_count: 5

# The architecture of the caption model.
model:
  # The encoder: a module in pipeline/models/encoders, such as `base`, `joint`, `dcfe` or `dlct`.
  encoder: dcfe
  # How the decoder attends to the image: a module in pipeline/models/fusions, such as `cascade`,
  # `sequential` or `pcfa`.
  fusion: pcfa
  # The hidden size (d_model). It must be a multiple of 4 and of `heads`.
  width: 96
  # The number of attention heads.
  heads: 4
  # The inner size of each feed-forward block.
  feed_forward_width: 256
  # The number of encoder layers.
  encoder_layers: 2
  # The number of decoder layers.
  decoder_layers: 2
  # The dropout probability on projected features, attention weights, feed-forward units and each
  # block's output.
  dropout: 0.1
  # Apply LayerNorm twice after each attention, as DLCT's official code does.
  double_norm: false
  # Share one matrix between the word embedding and the output projection.
  tie_words: false
  # Standardize each feature channel with the mean and standard deviation of a sample of the
  # training images.
  standardise: false
  # The params of the `dcfe` encoder.
  dcfe:
    # ProbSparse attention keeps `sampling_factor` * floor(ln(token count)) queries.
    sampling_factor: 5
    # The axis of the distillation layer's convolution: `features`, or `tokens` as in Informer.
    convolution: features
  # The params of the `dlct` encoder.
  dlct:
    # The position encoding: `relation` is comprehensive relation attention (CRA); `input` adds
    # positions to the features once; `none` omits them.
    positions: relation
    # Which regions and grid cells attend to each other: `aligned` is locality-constrained cross
    # attention (LCCA); `complete` is all pairs; `none` omits cross attention.
    links: aligned
    # Added to box widths and heights in the relative geometry: 0 in the paper's Eq. 4, and 1 in its
    # official code.
    box_offset: 0.0

# The beam search that scores each training epoch on the validation split.
validation:
  # The number of beams in beam search.
  beam_size: 3
  # The maximum number of generated tokens, including the end token. Longer captions are truncated.
  max_words: 20
  # Beams are ranked by log-probability / length ** `length_penalty`.
  length_penalty: 0.0
  # Never generate the same trigram twice in a caption.
  block_trigrams: false

# Cross-entropy (XE) training, the first phase.
xe:
  # The maximum number of epochs.
  max_epochs: 8
  # Stop early after this many epochs without a higher validation CIDEr. The best epoch's weights
  # are kept.
  patience: 5
  # The batch size: images per optimizer step, over all processes.
  batch_images: 8
  # Gradient accumulation: split each batch into this many microbatches, to save memory.
  accumulation: 1
  # If an epoch would have fewer steps, the batch size is reduced, and `learning_rate` by the square
  # root of the same ratio.
  min_epoch_steps: 1
  # Adam's peak learning rate.
  learning_rate: 0.001
  # The learning rate rises linearly from zero over this many epochs.
  warmup_epochs: 0.5
  # The learning rate's multiplier in epochs 1, 2 and so on. The last applies to all later epochs.
  rate_factors: [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.5, 0.2]
  # If set, the learning rate also follows a cosine decay from the end of the warm-up to zero at the
  # end of this epoch.
  cosine_epochs: null
  # Adam's beta1 and beta2.
  adam_betas: [0.9, 0.98]
  # If set, clip the gradient's L2 norm to this value.
  clip_norm: null
  # If set, validate and keep an exponential moving average of the weights, with this decay per
  # step.
  average_decay: null
  # How many captions share one encoding of their image; null for all. An epoch covers every caption
  # either way.
  captions_per_image: null
  # The fraction of each target's probability that is distributed uniformly over the vocabulary.
  label_smoothing: 0.0

# Self-critical sequence training (SCST), the second phase.
scst:
  # The maximum number of epochs. With 0, the SCST model is the XE model.
  max_epochs: 4
  # Stop early after this many epochs without a higher validation CIDEr. The best epoch's weights
  # are kept.
  patience: 5
  # The batch size: images per optimizer step, over all processes.
  batch_images: 8
  # Gradient accumulation: split each batch into this many microbatches, to save memory.
  accumulation: 1
  # If an epoch would have fewer steps, the batch size is reduced, and `learning_rate` by the square
  # root of the same ratio.
  min_epoch_steps: 1
  # Adam's peak learning rate.
  learning_rate: 3e-05
  # The learning rate rises linearly from zero over this many epochs.
  warmup_epochs: 0.0
  # The learning rate's multiplier in epochs 1, 2 and so on. The last applies to all later epochs.
  rate_factors: [1.0]
  # If set, the learning rate also follows a cosine decay from the end of the warm-up to zero at the
  # end of this epoch.
  cosine_epochs: null
  # Adam's beta1 and beta2.
  adam_betas: [0.9, 0.98]
  # If set, clip the gradient's L2 norm to this value.
  clip_norm: null
  # If set, validate and keep an exponential moving average of the weights, with this decay per
  # step.
  average_decay: null
  # `beam` uses the mean reward of an image's beams as the baseline; `sample` uses the mean reward
  # of its other samples.
  method: beam
  # The weight of each reward, by its module's name in pipeline/training/rewards: cider (CIDEr-D, 0
  # to 10) and clip (CLIPScore, 0 to 2.5; needs the images). SCST maximizes the weighted sum. A
  # weight of 0 disables a reward, and a negative weight makes it a penalty.
  reward: {cider: 1.0}
  # The number of beams or samples per image. The baseline needs at least 2.
  beam_size: 5
  # The maximum number of generated tokens, including the end token. Longer captions are truncated.
  max_words: 20
  # Count the end token as a word in the CIDEr-D reward. Without it, SCST learns captions that end
  # like "next to a".
  reward_end_token: true
  # Keep the decoder's dropout active while it generates the captions.
  search_dropout: false

# Caption generation with the trained models.
predict:
  # The number of beams in beam search.
  beam_size: 3
  # The maximum number of generated tokens, including the end token. Longer captions are truncated.
  max_words: 20
  # Beams are ranked by log-probability / length ** `length_penalty`.
  length_penalty: 0.0
  # Never generate the same trigram twice in a caption.
  block_trigrams: false
  # `beam` for beam search, or `sample` to sample one caption.
  method: beam
  # For `sample`: sample among the `top_k` most probable tokens; null for all.
  top_k: null
  # For `sample`: after `top_k`, keep the fewest tokens whose total probability reaches `top_p`
  # (nucleus sampling).
  top_p: 1.0
  # For `sample`: this seed and an image's id determine the image's caption.
  sample_seed: 0

# Scoring of the generated captions.
evaluate:
  # Names of modules in pipeline/evaluation/metrics: bleu, meteor (needs Java), rouge, cider, spice
  # (needs Java 8 or 11) and clipscore (needs the images). cider is required.
  metrics: [bleu, rouge, cider]

# Features of the images that COCO's test server scores, for `dualcap submit`.
test2014:
  # Extract the features of the images that COCO's test server scores. `dualcap submit` sets it.
  extract: false
  # If the grids are imported: the file with the grids of those images.
  grids_file: presets/unused
  # If the regions are imported: the file with the regions of those images.
  regions_file: presets/unused
