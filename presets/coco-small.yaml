# A trial on a CPU: the `small` recipe on 4,000 of COCO's photos.
download:
  source: coco
  coco:
    train_images: 3000
    val_images: 500
    test_images: 500
regions:
  max_regions: 20
model:
  width: 256
  heads: 8
  feed_forward_width: 1024
  encoder_layers: 3
  decoder_layers: 3
xe:
  max_epochs: 7
  batch_images: 16
  learning_rate: 0.0004
  warmup_epochs: 0.4
  rate_factors: [1.0, 1.0, 1.0, 0.8, 0.55, 0.3, 0.1]
scst:
  max_epochs: 2
  batch_images: 16
  learning_rate: 2e-05
evaluate:
  metrics: [bleu, meteor, rouge, cider, spice]
