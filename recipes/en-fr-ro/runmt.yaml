# Li et al. 2020 with French as the reference. `train` runs MUNMT + RNMT + ALL, and `compare` runs Table 1.
data:
  parallel: [{en: multiun.en, fr: multiun.fr}]
  mono: [{en: mono.en}, {fr: mono.fr}, {ro: mono.ro}]
  valid: [{en: newsdev2016.en, ro: newsdev2016.ro}]
  test:
    - {en: newstest2016.en, ro: newstest2016.ro}
    - {fr: globalvoices.fr, ro: globalvoices.ro}
  vocab_size: 60000
  max_length: 100
  moses: true
  without_diacritics: [ro]
model:
  d_model: 1024
  ffn_dim: 4096
  encoder_layers: 6
  decoder_layers: 6
  num_attention_heads: 8
  activation_function: gelu
  pre_norm: false
  dropout: 0.1
  attention_dropout: 0.1
  use_vocabulary_mask: false
  num_beams: 1
training:
  update: sequential
  learning_rate: 1.0e-4
  lr_scheduler_type: inverse_sqrt
  warmup_steps: 4000
  adam_beta2: 0.98
  max_grad_norm: 5
evaluation: {metrics: [tokenized_bleu, bleu, chrf]}
stages:
  - name: pretraining
    steps: 300000
    objectives:
      - {name: mlm, language: en, batch_tokens: 8192}
      - {name: mlm, language: fr, batch_tokens: 8192}
      - {name: mlm, language: ro, batch_tokens: 8192}
  - name: translation
    steps: 1000000
    decoder_from_encoder: true
    objectives:
      - {name: denoising, language: en, weight: {0: 1, 100000: 0.1, 300000: 0}}
      - {name: denoising, language: fr, weight: {0: 1, 100000: 0.1, 300000: 0}}
      - {name: denoising, language: ro, weight: {0: 1, 100000: 0.1, 300000: 0}}
      - {name: supervised, source: en, target: fr}
      - {name: supervised, source: fr, target: en}
      - {name: bt, language: en, via: ro, drop_unusable: false}
      - {name: bt, language: ro, via: en, drop_unusable: false}
      - {name: bt, language: fr, via: ro, drop_unusable: false}
      - {name: bt, language: ro, via: fr, drop_unusable: false}
      - {name: rat, source: en, reference: fr, target: ro, drop_unusable: false}
      - {name: rabt, source: en, reference: fr, target: ro, drop_unusable: false}
      - {name: xbt, source: en, reference: fr, target: ro, drop_unusable: false}
compare:
  systems:
    - unmt
    - unmt-reference
    - munmt
    - munmt+rat
    - munmt+rabt
    - munmt+xbt
    - munmt+all
    - munmt+rnmt
    - munmt+rnmt+rat
    - munmt+rnmt+rabt
    - munmt+rnmt+xbt
    - munmt+rnmt+all
