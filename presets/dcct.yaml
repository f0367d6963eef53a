# The DCCT paper: COCO, CLIP RN50x4 grids and VinVL regions. For a GPU.
download:
  source: coco
grids:
  model: RN50x4-quickgelu
regions:
  extractor: vinvl
  max_regions: 50
model:
  width: 512
  heads: 8
  feed_forward_width: 2048
  encoder_layers: 3
  decoder_layers: 3
validation:
  beam_size: 5
xe:
  max_epochs: 100
  batch_images: 20
  learning_rate: 0.0001
  warmup_epochs: 0.0
  rate_factors: [0.25, 0.5, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.2, 0.2, 0.04]
  captions_per_image: 1
scst:
  max_epochs: 100
  batch_images: 20
  learning_rate: 5e-06
  adam_betas: [0.9, 0.999]
  reward_end_token: false
  search_dropout: true
predict:
  beam_size: 5
evaluate:
  metrics: [bleu, meteor, rouge, cider, spice]
