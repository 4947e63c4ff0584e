# Li et al.'s Table 3: between Chinese and Romanian, through English or directly, with one corpus or two.
extends: runmt.yaml
compare:
  source: zh
  reference: en
  target: ro
  systems:
    - {name: pivot-one-corpus, like: pivot}
    - {name: runmt-one-corpus, against: pivot-one-corpus}
    - name: runmt-two-corpora
      against: pivot-two-corpora
      recipe:
        data:
          parallel: [{en: multiun.en, zh: multiun.zh}, {en: europarl.en, ro: europarl.ro}]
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
              - {name: supervised, source: en, target: ro}
              - {name: supervised, source: ro, target: en}
              - {name: rat, source: en, reference: ro, target: zh, drop_unusable: false}
              - {name: rabt, source: en, reference: ro, target: zh, drop_unusable: false}
              - {name: xbt, source: en, reference: ro, target: zh, drop_unusable: false}
    - name: pivot-two-corpora
      like: runmt-two-corpora
      against: pivot-one-corpus
      without: [denoising, bt]
      agreement: []
      recipe: {evaluation: {via: en}}
