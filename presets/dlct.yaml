# The DLCT paper: COCO, with X-101's grids and regions. For a GPU; needs detectron2.
download:
  source: coco
grids:
  extractor: detectron2
regions:
  extractor: detectron2
  max_regions: 50
model:
  encoder: dlct
  fusion: cascade
  width: 512
  heads: 8
  feed_forward_width: 2048
  encoder_layers: 3
  decoder_layers: 3
  double_norm: true
  dlct:
    box_offset: 1.0
validation:
  beam_size: 5
xe:
  max_epochs: 18
  patience: 18
  batch_images: 50
  learning_rate: 0.0001
  warmup_epochs: 0.0
  rate_factors: [0.25, 0.5, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.2, 0.2, 0.04]
  captions_per_image: 1
scst:
  max_epochs: 100
  patience: 10
  rate_factors: [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.1]
  batch_images: 20
  learning_rate: 5e-06
  adam_betas: [0.9, 0.999]
  reward_end_token: false
  search_dropout: true
predict:
  beam_size: 5
evaluate:
  metrics: [bleu, meteor, rouge, cider, spice]
