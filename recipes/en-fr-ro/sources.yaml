# Read by ../download.py.
- columns: ["https://data.statmt.org/news-crawl/en/news.{}.en.shuffled.deduped.gz"]
  each: [2007, 2008, 2009, 2010, 2011, 2012, 2013, 2014, 2015, 2016, 2017]
  splits: [{files: [mono.en], lines: 50000000}]
- columns: ["https://data.statmt.org/news-crawl/ro/news.{}.ro.shuffled.deduped.gz"]
  each: [2015, 2016, 2017]
  splits: [{files: [mono.ro], lines: 14000000}]
- columns: ["https://data.statmt.org/news-crawl/fr/news.{}.fr.shuffled.deduped.gz"]
  each: [2007, 2008, 2009, 2010, 2011, 2012, 2013, 2014, 2015, 2016, 2017]
  splits: [{files: [mono.fr], lines: 50000000}]
- columns:
    - https://object.pouta.csc.fi/OPUS-MultiUN/v1/moses/en-fr.txt.zip#MultiUN.en-fr.en
    - https://object.pouta.csc.fi/OPUS-MultiUN/v1/moses/en-fr.txt.zip#MultiUN.en-fr.fr
  splits: [{files: [multiun.en, multiun.fr], lines: 10000000}]
- columns:
    - https://data.statmt.org/wmt16/translation-task/dev.tgz#dev/newsdev2016-enro-src.en.sgm
    - https://data.statmt.org/wmt16/translation-task/dev.tgz#dev/newsdev2016-enro-ref.ro.sgm
  splits: [{files: [newsdev2016.en, newsdev2016.ro]}]
- columns:
    - https://data.statmt.org/wmt16/translation-task/test.tgz#test/newstest2016-enro-src.en.sgm
    - https://data.statmt.org/wmt16/translation-task/test.tgz#test/newstest2016-enro-ref.ro.sgm
  splits: [{files: [newstest2016.en, newstest2016.ro]}]
- columns:
    - https://object.pouta.csc.fi/OPUS-GlobalVoices/v2018q4/moses/fr-ro.txt.zip#GlobalVoices.fr-ro.fr
    - https://object.pouta.csc.fi/OPUS-GlobalVoices/v2018q4/moses/fr-ro.txt.zip#GlobalVoices.fr-ro.ro
  splits: [{files: [globalvoices.fr, globalvoices.ro], lines: 5000}]
