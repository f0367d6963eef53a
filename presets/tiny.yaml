# Random-projection extractors and a minimal model: seconds, with no downloads. For tests.
download:
  demo:
    train_images: 24
    val_images: 6
    test_images: 6
grids:
  extractor: seeded
regions:
  extractor: seeded
vocab:
  min_count: 1
model:
  width: 32
  heads: 2
  feed_forward_width: 32
  encoder_layers: 1
  decoder_layers: 1
xe:
  max_epochs: 4
  patience: 20
  batch_images: 2
  learning_rate: 0.005
scst:
  max_epochs: 1
  learning_rate: 0.0005
