# Read by ../download.py.
- columns:
    - https://object.pouta.csc.fi/OPUS-Tanzil/v1/moses/es-fa.txt.zip#Tanzil.es-fa.es
    - https://object.pouta.csc.fi/OPUS-Tanzil/v1/moses/es-fa.txt.zip#Tanzil.es-fa.fa
  max_words: 50
  splits:
    - {files: [valid.es, valid.fa], lines: 5000}
    - {files: [test.es, test.fa], lines: 10000}
    - {files: [train.es, train.fa], lines: 50000}
- columns: [https://object.pouta.csc.fi/OPUS-OpenSubtitles/v2018/mono/fa.txt.gz]
  max_words: 50
  splits: [{files: [mono.fa], lines: 500000}]
- columns: [https://object.pouta.csc.fi/OPUS-OpenSubtitles/v2018/mono/es.txt.gz]
  max_words: 50
  splits: [{files: [mono.es], lines: 500000}]
