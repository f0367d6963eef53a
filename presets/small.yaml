# For a few thousand images on a CPU.
regions:
  max_regions: 20
model:
  encoder: base
  fusion: cascade
  width: 256
  heads: 8
  feed_forward_width: 512
  encoder_layers: 1
  tie_words: true
  standardise: true
validation:
  length_penalty: 1.0
xe:
  max_epochs: 6
  batch_images: 16
  learning_rate: 0.0015
  warmup_epochs: 0.4
  rate_factors: [1.0]
  cosine_epochs: 6
scst:
  batch_images: 16
  learning_rate: 0.0002
  warmup_epochs: 0.1
  cosine_epochs: 4
  method: sample
predict:
  length_penalty: 1.0
