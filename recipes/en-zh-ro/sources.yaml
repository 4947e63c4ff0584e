# Read by ../download.py.
- columns: ["https://data.statmt.org/news-crawl/en/news.{}.en.shuffled.deduped.gz"]
  each: [2007, 2008, 2009, 2010, 2011, 2012, 2013, 2014, 2015, 2016, 2017]
  splits: [{files: [mono.en], lines: 50000000}]
- columns: ["https://data.statmt.org/news-crawl/ro/news.{}.ro.shuffled.deduped.gz"]
  each: [2015, 2016, 2017]
  splits: [{files: [mono.ro], lines: 14000000}]
- columns: ["https://data.statmt.org/news-crawl/zh/news.{}.zh.shuffled.deduped.gz"]
  each: [2008, 2010, 2011, 2012, 2013, 2014, 2015, 2016, 2017]
  splits: [{files: [mono.zh], lines: 26000000}]
- columns:
    - https://object.pouta.csc.fi/OPUS-MultiUN/v1/moses/en-zh.txt.zip#MultiUN.en-zh.en
    - https://object.pouta.csc.fi/OPUS-MultiUN/v1/moses/en-zh.txt.zip#MultiUN.en-zh.zh
  splits: [{files: [multiun.en, multiun.zh], lines: 10000000}]
- columns:
    - https://data.statmt.org/wmt16/translation-task/dev.tgz#dev/newsdev2016-enro-src.en.sgm
    - https://data.statmt.org/wmt16/translation-task/dev.tgz#dev/newsdev2016-enro-ref.ro.sgm
  splits: [{files: [newsdev2016.en, newsdev2016.ro]}]
- columns:
    - https://data.statmt.org/wmt16/translation-task/test.tgz#test/newstest2016-enro-src.en.sgm
    - https://data.statmt.org/wmt16/translation-task/test.tgz#test/newstest2016-enro-ref.ro.sgm
  splits: [{files: [newstest2016.en, newstest2016.ro]}]
- columns:
    - https://raw.githubusercontent.com/MicrosoftTranslator/NTREX/main/NTREX-128/newstest2019-ref.zho-CN.txt
    - https://raw.githubusercontent.com/MicrosoftTranslator/NTREX/main/NTREX-128/newstest2019-ref.ron.txt
  splits: [{files: [ntrex.zh, ntrex.ro]}]
- columns:
    - https://object.pouta.csc.fi/OPUS-Tanzil/v1/moses/ro-zh.txt.zip#Tanzil.ro-zh.ro
    - https://object.pouta.csc.fi/OPUS-Tanzil/v1/moses/ro-zh.txt.zip#Tanzil.ro-zh.zh
  splits: [{files: [tanzil.ro, tanzil.zh], lines: 5000}]
# The second corpus of pivot.yaml.
- columns:
    - https://object.pouta.csc.fi/OPUS-Europarl/v8/moses/en-ro.txt.zip#Europarl.en-ro.en
    - https://object.pouta.csc.fi/OPUS-Europarl/v8/moses/en-ro.txt.zip#Europarl.en-ro.ro
  splits: [{files: [europarl.en, europarl.ro]}]
