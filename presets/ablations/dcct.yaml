# Table 1 of the DCCT paper. `paper` holds the published scores, on COCO's Karpathy test split.
phase: xe
needs_both_streams: true
paper_source: the DCCT paper's own figures, on COCO's Karpathy test split
paper_dataset: COCO
paper_columns: [BLEU-4, METEOR, ROUGE-L, CIDEr, SPICE]
# A row uses the workspace's params, overridden by these and then by the row's `params`.
params:
  model: {double_norm: false}
  scst: {max_epochs: 0}
rows:
  base-grids:
    label: Base (grids)
    params: {regions: {extractor: none}, model: {encoder: base, fusion: cascade}}
    paper: [38.0, 29.1, 57.9, 122.6, 21.8]
  base-regions:
    label: Base (regions)
    params: {grids: {extractor: none}, model: {encoder: base, fusion: cascade}}
    paper: [38.0, 29.2, 57.9, 122.9, 21.8]
  base-cascade:
    label: Base + cascade
    params: {model: {encoder: base, fusion: cascade}}
    paper: [38.2, 29.1, 58.1, 123.9, 21.9]
  base-sequential:
    label: Base + sequential
    params: {model: {encoder: base, fusion: sequential}}
    paper: [38.3, 29.2, 58.4, 124.6, 21.9]
  base-pcfa:
    label: Base + PCFA
    params: {model: {encoder: base, fusion: pcfa}}
    paper: [38.6, 29.4, 58.4, 125.6, 22.1]
  dcfe-cascade:
    label: DCFE + cascade
    params: {model: {encoder: dcfe, fusion: cascade}}
    paper: [38.5, 29.6, 58.6, 124.8, 21.5]
  dcfe-sequential:
    label: DCFE + sequential
    params: {model: {encoder: dcfe, fusion: sequential}}
    paper: [39.0, 29.5, 58.8, 125.1, 22.6]
  full:
    label: DCFE + PCFA (DCCT)
    params: {model: {encoder: dcfe, fusion: pcfa}}
    paper: [39.5, 30.2, 58.9, 127.5, 23.3]
