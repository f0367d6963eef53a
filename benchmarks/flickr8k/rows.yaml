# `params` are changes to `preset`, by default `small`. A row is XE's first seed by default.
fixed-caption: {baseline: fixed}
nearest-caption: {baseline: nearest}
grids:
  params: {precision: bf16, regions: {extractor: none}, scst: &no-scst {max_epochs: 0}}
regions:
  params: &regions {precision: bf16, grids: {extractor: none}, scst: *no-scst}
small:
  params: {precision: bf16}
dcct:
  params: {precision: bf16, model: {encoder: dcfe, fusion: pcfa}, scst: *no-scst}
dlct:
  params:
    precision: bf16
    model: {encoder: dlct, double_norm: true, dlct: {box_offset: 1.0}}
    scst: *no-scst
small-scst:
  params: {precision: bf16}
  phase: scst
ensemble:
  params: {precision: bf16, seeds: [1, 2, 3, 4]}
  phase: scst
  system: ensemble

# From the pretrained model. The results file has no row for those marked `unmeasured`.
finetune: {preset: finetune, phase: scst, unmeasured: true}
finetune-200: {preset: finetune, phase: scst, train_images: 200, unmeasured: true}

# Ablations of the settings that were chosen for speed.
no-end-token:
  params: {precision: bf16, scst: {reward_end_token: false}}
  phase: scst
  validation_only: true
one-caption:
  params: {<<: *regions, xe: {captions_per_image: 1, batch_images: 80}}
  validation_only: true
large-batch:
  params: {<<: *regions, xe: {batch_images: 80}}
  validation_only: true
large-batch-scaled:
  params: {<<: *regions, xe: {batch_images: 80, learning_rate: 0.0033}}
  validation_only: true
