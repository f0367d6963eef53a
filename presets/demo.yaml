# Synthetic images, real CLIP and DETR features, a small DCCT: minutes on a CPU.
download:
  source: demo
