# The sample that ships with the package. `train` runs the quick start, and `compare` runs this ladder.
data:
  parallel:
    - en: ../../hf_runmt/samples/quickstart/train.en-fr.en.xz
      fr: ../../hf_runmt/samples/quickstart/train.en-fr.fr.xz
  mono:
    - es: ../../hf_runmt/samples/quickstart/mono.es.xz
  test:
    - en: ../../hf_runmt/samples/quickstart/test.en.xz
      fr: ../../hf_runmt/samples/quickstart/test.fr.xz
      es: ../../hf_runmt/samples/quickstart/test.es.xz
compare:
  systems:
    - {name: copy, like: copy, against: munmt}
    - {name: lexicon, like: lexicon, against: munmt}
    - unmt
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
    - pivot
    - default
