# Your own images with English captions, from the pretrained model.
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
finetune:
  model: pretrained
vocab:
  min_count: 2
validation:
  length_penalty: 1.0
xe:
  max_epochs: 4
  batch_images: 32
  min_epoch_steps: 50
  learning_rate: 0.0005
  warmup_epochs: 0.2
  rate_factors: [1.0]
  cosine_epochs: 4
scst:
  max_epochs: 2
  batch_images: 32
  min_epoch_steps: 50
  learning_rate: 0.0001
  warmup_epochs: 0.1
  cosine_epochs: 2
  method: sample
predict:
  length_penalty: 1.0
