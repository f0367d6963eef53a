# A stage's deps are its data, then the packages that it imports. It fails if one is not listed.
stages:
  inputs: # its params are all those that are deps below
    cmd: python -m stages.inputs
    params: [download.captions, download.images, download.test_list, download.train_list,
      download.val_list, finetune.model, grids.detectron2.config_folder, grids.file,
      grids.local_weights, regions.detectron2.config_folder, regions.file, regions.local_weights,
      test2014.grids_file, test2014.regions_file]
    deps: [stages/inputs.py, stages/common, pipeline/common]
    outs: [data/inputs.json]

  download:
    cmd: python -m stages.download
    params: [download]
    deps: [data/inputs.json, "${download.images}", "${download.captions}", "${download.train_list}",
      "${download.val_list}", "${download.test_list}", presets/coco/archives.json,
      stages/download.py, stages/common, pipeline/common, pipeline/datasets, pipeline/images]
    outs: [data/download]

  data_version: # without outs, so that the run cache never skips its notice
    cmd: python -m stages.data_version
    deps: [data/download/source.json, "${download.images}", "${download.captions}",
      "${download.train_list}", "${download.val_list}", "${download.test_list}",
      stages/data_version.py, stages/common, pipeline/common]

  catalog:
    cmd: python -m stages.catalog
    params: [catalog, finetune]
    deps: ["${finetune.model}", data/download/inventory.parquet, data/download/captions.parquet,
      stages/catalog.py, stages/common, pipeline/common, pipeline/datasets, pipeline/images,
      pipeline/text]
    outs: [data/catalog/images.parquet, data/catalog/splits.parquet, data/catalog/captions.parquet,
      data/catalog/exclusions.parquet, data/catalog/training_images.npy]

  grids:
    cmd: python -m stages.grids
    params: [grids]
    deps: [data/catalog/images.parquet, "${grids.local_weights}", "${grids.file}",
      "${grids.detectron2.config_folder}", stages/grids.py, stages/common, stages/extraction.py,
      stages/source.py, pipeline/common, pipeline/datasets, pipeline/extractors, pipeline/features,
      pipeline/images]
    outs: [data/grids]

  regions:
    cmd: python -m stages.regions
    params: [regions]
    deps: [data/catalog/images.parquet, "${regions.local_weights}", "${regions.file}",
      "${regions.detectron2.config_folder}", stages/regions.py, stages/common, stages/extraction.py,
      stages/source.py, pipeline/common, pipeline/datasets, pipeline/extractors, pipeline/features,
      pipeline/images]
    outs: [data/regions]

  vocab:
    cmd: python -m stages.vocab
    params: [tokenizer, vocab, finetune]
    deps: ["${finetune.model}", data/catalog/captions.parquet, stages/vocab.py, stages/common,
      pipeline/common, pipeline/text]
    outs: [data/vocab]

  train_xe:
    foreach: ${seeds}
    do:
      cmd: python -m stages.train_xe --seed ${item}
      params: [model, xe, validation, finetune, precision, tokenizer]
      deps: ["${finetune.model}", data/grids, data/regions, data/vocab,
        data/catalog/training_images.npy, stages/train_xe.py, stages/common, stages/training.py,
        pipeline/common, pipeline/datasets, pipeline/features, pipeline/generation, pipeline/models,
        pipeline/text, pipeline/training]
      outs: ["data/models/seed-${item}/xe"]
      plots:
        - plots/xe-seed-${item}.csv: {cache: false, x: epoch, y: val_CIDEr}

  train_scst:
    foreach: ${seeds}
    do:
      cmd: python -m stages.train_scst --seed ${item}
      params: [scst, validation, precision]
      deps: ["data/models/seed-${item}/xe", data/grids, data/regions, data/vocab,
        data/catalog/images.parquet, data/catalog/training_images.npy, stages/train_scst.py,
        stages/common, stages/source.py, stages/training.py, pipeline/clip, pipeline/common,
        pipeline/datasets, pipeline/features, pipeline/generation, pipeline/images, pipeline/models,
        pipeline/text, pipeline/training]
      outs: ["data/models/seed-${item}/scst"]
      plots:
        - plots/scst-seed-${item}.csv: {cache: false, x: epoch, y: val_CIDEr}

  predict:
    cmd: python -m stages.predict
    params: [seeds, predict]
    deps: [data/models, data/grids, data/regions, data/catalog/splits.parquet, stages/predict.py,
      stages/common, stages/dropped_seeds.py, pipeline/common, pipeline/features,
      pipeline/generation, pipeline/models, pipeline/text]
    outs: [data/predictions, data/captioners]

  evaluate:
    cmd: python -m stages.evaluate
    params: [seeds, tokenizer, evaluate, finetune]
    deps: ["${finetune.model}", data/predictions, data/catalog/captions.parquet,
      data/catalog/images.parquet, stages/evaluate.py, stages/common, stages/source.py,
      pipeline/clip, pipeline/common, pipeline/evaluation, pipeline/images, pipeline/text]
    outs: [data/scores/val.parquet, data/scores/test.parquet, data/summary.txt]
    metrics:
      - metrics/summary.json: {cache: false}
    plots: # as metrics they would fill `dvc metrics show`, and as outs disable the run cache
      - metrics/val.json: {cache: false, template: bar_horizontal, x: CIDEr, y: system}
      - metrics/test.json: {cache: false, template: bar_horizontal, x: CIDEr, y: system}

  report:
    cmd: python -m stages.report
    params: [seeds]
    deps: [metrics/val.json, metrics/test.json, data/scores/test.parquet, data/captioners,
      data/grids, data/regions, data/catalog/images.parquet, data/catalog/exclusions.parquet,
      data/catalog/captions.parquet, stages/report.py, stages/common, stages/source.py,
      pipeline/common, pipeline/datasets, pipeline/features, pipeline/generation, pipeline/images,
      pipeline/models, pipeline/report, pipeline/text]
    outs: [data/report.html]

  test2014:
    cmd: python -m stages.test2014
    params: [test2014, grids, regions]
    deps: [data/catalog/images.parquet, presets/coco/archives.json, "${grids.local_weights}",
      "${grids.detectron2.config_folder}", "${regions.local_weights}",
      "${regions.detectron2.config_folder}", "${test2014.grids_file}", "${test2014.regions_file}",
      stages/test2014.py, stages/common, stages/extraction.py, stages/source.py, pipeline/common,
      pipeline/datasets, pipeline/extractors, pipeline/features, pipeline/images]
    outs: [data/test2014]
