# `dualcap preset NAME` rewrites the values here and keeps the comments.
# A path that is not in use names the file presets/unused, because DVC cannot depend on null.

# One model is trained for each seed. Several also decode together, as an ensemble.
seeds: [1]

download:
  # `demo` draws scenes from a seed; `coco` fetches COCO 2014; `folder` reads your own data.
  source: demo
  demo:
    seed: 0
    train_images: 320
    val_images: 40
    test_images: 40
  coco:
    # Set to false if all features are imported: the 20 GB of photos are then not fetched.
    photos: true
    # A seeded subset of each of Karpathy's splits; null for all of it.
    seed: 0
    train_images: null
    val_images: null
    test_images: null
  # For `folder`: the photos, and their captions' file or folder. Experiments need absolute paths.
  images: presets/unused
  captions: presets/unused
  # The caption file's column names, where they are not usual ones.
  columns:
    image: null
    caption: null
    split: null
  # Files that name one photo a line. Give all three or none.
  train_list: presets/unused
  val_list: presets/unused
  test_list: presets/unused
  # Go on without missing and unreadable photos, and list them in data/download/skipped.json.
  skip_unreadable: false

catalog:
  # Splits that the source does not name take these shares of the photos, chosen by their hashes.
  val_share: 0.1
  test_share: 0.1

grids:
  # `clip`, `detectron2`, `import`, `none` for a model without grids, or `seeded` for tests.
  extractor: clip
  # The extractor's checkpoint, to load in place of the download.
  local_weights: presets/unused
  # `fp32`; or for `clip`, `bf16`, which is quicker where hardware has it.
  precision: fp32
  # For `import`: DLCT's HDF5 file, or a folder of them.
  file: presets/unused
  # For `clip`: an open_clip model, and one of its pretrained tags.
  model: RN50-quickgelu
  weights: openai
  # For `clip`: `squash` keeps the whole photo; `crop` keeps its centre square.
  resize: squash
  # As under regions.
  detectron2:
    config: X-101
    config_folder: presets/unused
    options: []
    weights: null

regions:
  # `detr`, `vinvl`, `detectron2`, `import`, `none` for a model without regions, or `seeded`.
  extractor: detr
  # Each photo keeps at most this many, by score.
  max_regions: 10
  # The extractor's checkpoint, in place of the download. DETR's is a folder with its config.json.
  local_weights: presets/unused
  # `fp32`; or for `detr` and `vinvl`, `bf16`, which can change which regions are kept.
  precision: fp32
  # For `import`: a TSV or HDF5 file of features, or a folder of them.
  file: presets/unused
  # For `detr`: a Hugging Face id, and pixels. DETR was trained at up to 800, which is far slower.
  weights: facebook/detr-resnet-50
  short_side: 224
  vinvl:
    # A Hugging Face id that holds vinvl_vg_x152c4.pth. This one is a third party's copy.
    weights: michelecafagna26/vinvl_vg_x152c4
    # 1 suppresses overlaps within each class; 2, once for all classes.
    filter: 1
    short_side: 600
    proposals: 300
  detectron2:
    # `X-101`, DLCT's set-up; a config of the model zoo; or a file inside config_folder.
    config: X-101
    config_folder: presets/unused
    # Changes to the config, such as INPUT.MIN_SIZE_TEST=480.
    options: []
    # An address, or OWNER/REPO/FILE on the Hugging Face hub; null for the config's published ones.
    weights: null

# For the vocabulary, the reward and the scores: `ptb`, as COCO's metrics use; or `unicode`, which
# keeps words whole, and takes each character of Chinese, Japanese or Thai as a word.
tokenizer: ptb

# Of the products in training steps: `fp32`, or `bf16`, which is quicker where hardware has it.
# Validation and prediction are always in fp32.
precision: fp32

finetune:
  # A trained model's folder to start from, copied out of data/. `model` below must match it.
  model: presets/unused

vocab:
  # Rarer training words become <unk>.
  min_count: 5

model:
  # A file in pipeline/models/encoders: base, joint, dcfe, dlct.
  encoder: dcfe
  # A file in pipeline/models/fusions: cascade, sequential, pcfa.
  fusion: pcfa
  # Of every token's state; a multiple of 4 and of heads.
  width: 96
  heads: 4
  feed_forward_width: 256
  encoder_layers: 2
  decoder_layers: 2
  # On the projected features, attention weights, feed-forward units and each block's output.
  dropout: 0.1
  # Normalise twice after each attention, as DLCT's code does.
  double_norm: false
  # One matrix both embeds the words and scores them.
  tie_words: false
  # Centre and scale each feature channel, by statistics of the training images.
  standardise: false
  # Each of these two sections is read by its own encoder only.
  dcfe:
    # ProbSparse attention keeps this many queries, times floor(ln tokens).
    sampling_factor: 5
    # The axis of distillation's convolution: `features`, or Informer's `tokens`.
    convolution: features
  dlct:
    # `relation` is CRA; `input` adds positions once, to the features; or `none`.
    positions: relation
    # What cross attention joins: `aligned` boxes and cells (LCCA), `complete`, or `none`.
    links: aligned
    # Added to box widths and heights: 0 in the paper's Eq. 4, 1 in its code.
    box_offset: 0.0

# The search that scores each epoch of xe and scst. See `predict`.
validation:
  beam_size: 3
  max_words: 20
  length_penalty: 0.0
  block_trigrams: false

xe:
  max_epochs: 8
  # Stop after this many epochs without a better validation CIDEr. The best epoch is kept.
  patience: 5
  # Images a step, over all processes.
  batch_images: 8
  # Split each batch into this many passes, to save memory.
  accumulation: 1
  # Adam's peak rate.
  learning_rate: 0.001
  # The rate rises from zero over this many epochs.
  warmup_epochs: 0.5
  # The rate's multiplier in epochs 1, 2 and so on. The last one holds from then on.
  rate_factors: [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.5, 0.2]
  # If set, the rate also falls along a cosine, from the warm-up's end to zero after this epoch.
  cosine_epochs: null
  adam_betas: [0.9, 0.98]
  # If set, the gradient's norm is cut to this.
  clip_norm: null
  # If set, validate and keep a moving average of the weights, with this decay a step.
  average_decay: null
  # How many captions share one encoding of their image; null for all. An epoch sees every caption.
  captions_per_image: null
  # The share of each target that is spread over the vocabulary.
  label_smoothing: 0.0

scst:
  # With 0, the SCST model is the XE model. The params down to average_decay are as in xe.
  max_epochs: 4
  patience: 5
  batch_images: 8
  accumulation: 1
  learning_rate: 3e-05
  warmup_epochs: 0.0
  rate_factors: [1.0]
  cosine_epochs: null
  adam_betas: [0.9, 0.98]
  clip_norm: null
  average_decay: null
  # `beam` rewards each beam against the beams' mean; `sample`, each sample against the others'.
  method: beam
  # Beams or samples for each image.
  beam_size: 5
  # Longer captions are cut short.
  max_words: 20
  # Without the end token, SCST learns captions that end like "next to a".
  reward_end_token: true
  # Dropout in the decoder while it searches.
  search_dropout: false

predict:
  beam_size: 3
  # Longer captions are cut short, and the log says how many.
  max_words: 20
  # Beams are ranked by log-probability / length ** length_penalty.
  length_penalty: 0.0
  # Never write the same three words twice.
  block_trigrams: false
  # `beam`, or `sample` one caption.
  method: beam
  # Sample among the top_k likeliest words, and of those the fewest that hold top_p of their mass.
  top_k: null
  top_p: 1.0
  # With an image's id, this decides its sample.
  sample_seed: 0

evaluate:
  # Also meteor, which needs Java, and spice, which needs Java 8 or 11. cider is required.
  metrics: [bleu, rouge, cider]

test2014:
  # Features of the photos that COCO's test server asks for. `dualcap submit` turns this on.
  extract: false
  # For a stream that is imported: the file with those photos' features.
  grids_file: presets/unused
  regions_file: presets/unused
