# SigLIP 2 grids and a plain Transformer, from scratch: for COCO-sized data, or any language.
grids:
  model: ViT-B-16-SigLIP2
  weights: webli
  final_norm: true
  pool_size: 7
regions:
  extractor: none
model:
  encoder: base
  fusion: cascade
  width: 256
  heads: 8
  feed_forward_width: 512
  encoder_layers: 1
  tie_words: true
  standardise: true
xe:
  batch_images: 32
  min_epoch_steps: 400
  learning_rate: 0.002
  rate_factors: [1.0]
  cosine_epochs: 8
scst:
  max_epochs: 3
  batch_images: 32
  min_epoch_steps: 400
  learning_rate: 0.00025
  warmup_epochs: 0.1
  cosine_epochs: 3
  method: sample
