# Ahmadnia et al. 2021. `train` runs NMT-JL, and `compare` runs it beside the paper's other systems.
data:
  parallel: [{fa: train.fa, es: train.es}]
  mono: [{fa: mono.fa}, {es: mono.es}]
  valid: [{fa: valid.fa, es: valid.es}]
  test: [{fa: test.fa, es: test.es}]
  whole_words: true
  moses: true
  vocab_size: 100000  # 50,000 words for each language
  upsampling: 0
model:
  d_model: 512
  ffn_dim: 1024
  encoder_layers: 6
  decoder_layers: 6
  num_attention_heads: 8
  dropout: 0.1
  use_vocabulary_mask: false
  num_beams: 8
training: {optim: sgd, learning_rate: 0.01, lr_scheduler_type: constant}
evaluation: {metrics: [tokenized_bleu, bleu, chrf, ter]}
joint:
  pair: [fa, es]
  separate_models: true
  iterations: 10
  patience: 10
  k: 4
  beam: 4
  sample: false
  weights: softmax
  real_share: 0
  batch_size: 256
  batch_tokens: 32768
stages:
  - name: baseline
    steps: 3900  # 20 epochs of 50,000 pairs
    objectives:
      - {name: supervised, source: fa, target: es, batch_size: 256, batch_tokens: 32768}
      - {name: supervised, source: es, target: fa, batch_size: 256, batch_tokens: 32768}
  - name: joint
    joint: true
    steps: 160000  # 2 epochs of 2,050,000 pairs in each iteration
compare:
  systems:
    - baseline
    - bt
    - rt
    - name: ul-stand-in  # our unmt, with the same model
      against: baseline
      recipe:
        joint: null
        training: {optim: adamw_torch, learning_rate: 1.0e-4, lr_scheduler_type: inverse_sqrt, warmup_steps: 4000}
        stages:
          - name: pretraining
            steps: 50000
            objectives: [{name: mlm, language: fa}, {name: mlm, language: es}]
          - name: translation
            steps: 110000
            decoder_from_encoder: true
            objectives:
              - {name: denoising, language: fa}
              - {name: denoising, language: es}
              - {name: bt, language: fa, via: es}
              - {name: bt, language: es, via: fa}
    - jl
