# Tables 3 to 5 of the DLCT paper. `paper` holds the published scores, on COCO's Karpathy test split.
phase: scst
needs_both_streams: true
paper_source: the DLCT paper's own figures, on COCO's Karpathy test split
paper_dataset: COCO
paper_columns: [BLEU-4, METEOR, ROUGE-L, CIDEr, SPICE]
# A row uses the workspace's params, overridden by these and then by the row's `params`.
params:
  model:
    encoder: dlct
    fusion: cascade
    double_norm: true
    dlct: {positions: relation, links: aligned, box_offset: 1.0}
rows:
  grids:
    label: Grids
    params: {regions: {extractor: none}, model: {encoder: base}}
    paper: [39.0, 29.0, 58.6, 131.2, 22.4]
  grids-pe:
    label: Grids + PE
    params: {regions: {extractor: none}, model: {dlct: {positions: input, links: none}}}
    paper: [39.0, 29.2, 58.9, 131.7, 22.6]
  grids-cra:
    label: Grids + CRA
    params: {regions: {extractor: none}, model: {dlct: {links: none}}}
    paper: [39.3, 29.4, 58.9, 132.5, 22.9]
  regions:
    label: Regions
    params: {grids: {extractor: none}, model: {encoder: base}}
    paper: [39.0, 28.9, 58.6, 130.1, 22.4]
  regions-pe:
    label: Regions + PE
    params: {grids: {extractor: none}, model: {dlct: {positions: input, links: none}}}
    paper: [38.3, 29.0, 58.4, 129.7, 22.5]
  regions-cra:
    label: Regions + CRA
    params: {grids: {extractor: none}, model: {dlct: {links: none}}}
    paper: [39.0, 29.2, 58.6, 131.0, 22.5]
  joint:
    label: Grids + regions
    params: {model: {encoder: joint}}
    paper: [38.9, 29.2, 58.6, 131.6, 22.7]
  no-cra:
    label: DLCT without CRA
    params: {model: {dlct: {positions: none}}}
    paper: [39.3, 29.3, 58.8, 133.0, 23.0]
  no-lcca:
    label: DLCT without LCCA
    params: {model: {dlct: {links: none}}}
    paper: [39.2, 29.2, 58.6, 132.6, 22.8]
  complete:
    label: LCCA on the complete graph
    params: {model: {dlct: {links: complete}}}
    paper: [38.7, 29.0, 58.7, 130.8, 22.7]
  full:
    label: DLCT
    params: {}
    paper: [39.8, 29.5, 59.1, 133.8, 23.0]
