# Read by ../download.py.
- columns:
    - https://object.pouta.csc.fi/OPUS-Tanzil/v1/moses/es-fa.txt.zip#Tanzil.es-fa.es
    - https://object.pouta.csc.fi/OPUS-Tanzil/v1/moses/es-fa.txt.zip#Tanzil.es-fa.fa
  max_words: 50
  splits:  # by verse, which has at most 33 rows: Tanzil has 3 Spanish translations and 11 Persian ones
    - {files: [valid.es, valid.fa], lines: 5000, min_lines: 1000, max_group_rows: 100}
    - {files: [test.es, test.fa], lines: 10000, min_lines: 2000, max_group_rows: 100}
    - {files: [train.es, train.fa], lines: 50000}
- columns: [https://object.pouta.csc.fi/OPUS-OpenSubtitles/v2018/mono/fa.txt.gz]
  max_words: 50
  splits: [{files: [mono.fa], lines: 500000}]
- columns: [https://object.pouta.csc.fi/OPUS-OpenSubtitles/v2018/mono/es.txt.gz]
  max_words: 50
  splits: [{files: [mono.es], lines: 500000}]
