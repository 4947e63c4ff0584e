# Read by ../download.py.
- columns:
    - https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.en.gz
    - https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.de.gz
  slice: [0, 2000]
  splits: [{files: [train.en, train.de]}]
- columns: [https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.en.gz]
  slice: [14500, 21750]
  splits: [{files: [mono.en]}]
- columns: [https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.de.gz]
  slice: [21750, 29000]
  splits: [{files: [mono.de]}]
- columns:
    - https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.en.gz
    - https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.de.gz
  slice: [0, 500]
  splits: [{files: [valid.en, valid.de]}]
- columns:
    - https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.en.gz
    - https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.de.gz
  splits: [{files: [test.en, test.de]}]
