# Li et al. 2020 with Chinese as the reference. `train` runs MUNMT + RNMT + ALL, and `compare` runs Table 1.
extends: ../en-fr-ro/runmt.yaml
data:
  parallel: [{en: multiun.en, zh: multiun.zh}]
  mono: [{en: mono.en}, {zh: mono.zh}, {ro: mono.ro}]
  test:
    - {en: newstest2016.en, ro: newstest2016.ro}
    - {zh: ntrex.zh, ro: ntrex.ro}
    - {zh: tanzil.zh, ro: tanzil.ro}
stages:
  - name: pretraining
    steps: 300000
    objectives:
      - {name: mlm, language: en, batch_tokens: 8192}
      - {name: mlm, language: zh, batch_tokens: 8192}
      - {name: mlm, language: ro, batch_tokens: 8192}
  - name: translation
    steps: 1000000
    decoder_from_encoder: true
    objectives:
      - {name: denoising, language: en, weight: {0: 1, 100000: 0.1, 300000: 0}}
      - {name: denoising, language: zh, weight: {0: 1, 100000: 0.1, 300000: 0}}
      - {name: denoising, language: ro, weight: {0: 1, 100000: 0.1, 300000: 0}}
      - {name: supervised, source: en, target: zh}
      - {name: supervised, source: zh, target: en}
      - {name: bt, language: en, via: ro, drop_unusable: false}
      - {name: bt, language: ro, via: en, drop_unusable: false}
      - {name: bt, language: zh, via: ro, drop_unusable: false}
      - {name: bt, language: ro, via: zh, drop_unusable: false}
      - {name: rat, source: en, reference: zh, target: ro, drop_unusable: false}
      - {name: rabt, source: en, reference: zh, target: ro, drop_unusable: false}
      - {name: xbt, source: en, reference: zh, target: ro, drop_unusable: false}
