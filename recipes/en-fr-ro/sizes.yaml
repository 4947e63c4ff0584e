# Li et al.'s Figure 3: MUNMT + RNMT and each agreement objective, by the number of English-French pairs.
extends: runmt.yaml
compare:
  systems:
    - unmt
    - {name: 1k, like: munmt+rnmt, against: unmt, recipe: {data: {max_pairs: 1000}}}
    - {name: 1k+rat, like: munmt+rnmt+rat, against: 1k, recipe: {data: {max_pairs: 1000}}}
    - {name: 1k+rabt, like: munmt+rnmt+rabt, against: 1k, recipe: {data: {max_pairs: 1000}}}
    - {name: 1k+xbt, like: munmt+rnmt+xbt, against: 1k, recipe: {data: {max_pairs: 1000}}}
    - {name: 10k, like: munmt+rnmt, against: unmt, recipe: {data: {max_pairs: 10000}}}
    - {name: 10k+rat, like: munmt+rnmt+rat, against: 10k, recipe: {data: {max_pairs: 10000}}}
    - {name: 10k+rabt, like: munmt+rnmt+rabt, against: 10k, recipe: {data: {max_pairs: 10000}}}
    - {name: 10k+xbt, like: munmt+rnmt+xbt, against: 10k, recipe: {data: {max_pairs: 10000}}}
    - {name: 100k, like: munmt+rnmt, against: unmt, recipe: {data: {max_pairs: 100000}}}
    - {name: 100k+rat, like: munmt+rnmt+rat, against: 100k, recipe: {data: {max_pairs: 100000}}}
    - {name: 100k+rabt, like: munmt+rnmt+rabt, against: 100k, recipe: {data: {max_pairs: 100000}}}
    - {name: 100k+xbt, like: munmt+rnmt+xbt, against: 100k, recipe: {data: {max_pairs: 100000}}}
    - {name: 1m, like: munmt+rnmt, against: unmt, recipe: {data: {max_pairs: 1000000}}}
    - {name: 1m+rat, like: munmt+rnmt+rat, against: 1m, recipe: {data: {max_pairs: 1000000}}}
    - {name: 1m+rabt, like: munmt+rnmt+rabt, against: 1m, recipe: {data: {max_pairs: 1000000}}}
    - {name: 1m+xbt, like: munmt+rnmt+xbt, against: 1m, recipe: {data: {max_pairs: 1000000}}}
    - {name: 10m, like: munmt+rnmt, against: unmt, recipe: {data: {max_pairs: 10000000}}}
    - {name: 10m+rat, like: munmt+rnmt+rat, against: 10m, recipe: {data: {max_pairs: 10000000}}}
    - {name: 10m+rabt, like: munmt+rnmt+rabt, against: 10m, recipe: {data: {max_pairs: 10000000}}}
    - {name: 10m+xbt, like: munmt+rnmt+xbt, against: 10m, recipe: {data: {max_pairs: 10000000}}}
