# The keys are as in ../flickr8k/rows.yaml.
siglip2-xe:
  preset: siglip2
siglip2-scst:
  preset: siglip2
  phase: scst
