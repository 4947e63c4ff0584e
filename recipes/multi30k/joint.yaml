# 2,000 pairs and 7,250 plain sentences a side. `train` runs the default plan, and `compare` varies it.
data:
  parallel: [{en: train.en, de: train.de}]
  mono: [{en: mono.en}, {de: mono.de}]
  valid: [{en: valid.en, de: valid.de}]
  test: [{en: test.en, de: test.de}]
compare:
  systems:
    - {name: supervised, recipe: {method: supervised}}
    - baseline
    - bt
    - {name: default, against: bt}
    - rt
    - jl
    - {name: per-token, like: jl, recipe: {joint: {weights: per_token}}}
    - {name: sampled, against: default, recipe: {joint: {sample: true}}}
    - {name: tagged, against: default, recipe: {joint: {tagged: true}}}
    - {name: plain-sum, against: default, recipe: {joint: {real_share: 0}}}
    - {name: two-models, against: default, recipe: {joint: {separate_models: true}}}
