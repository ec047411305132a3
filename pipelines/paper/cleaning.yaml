# Section 2.2: reading and cleaning one language's data.
include: [settings.yaml, ../data.yaml]

stages:
  raw:
    kind: read
    from: corpora.data
    source: ${data}/parallel/${language.parallel.source}
    target: ${data}/parallel/${language.parallel.target}
  raw_mono:
    kind: read
    from: corpora.data
    text: ${data}/mono/${lang}/*.gz
  raw_spanish:
    kind: read
    from: corpora.data
    text: ${data}/mono/spa/*.gz
  dev:
    kind: read
    from: flores_sets.data
    source: ${flores}/tune.spa
    target: ${flores}/tune.${lang}
  test:
    kind: read
    from: flores_sets.data
    source: ${flores}/test.spa
    target: ${flores}/test.${lang}

  unique: {kind: dedup, input: raw, against: [dev, test]}
  plausible: {kind: ratio_filter, input: unique}
  sampled: {kind: select, input: plausible, pick: random, at_most_tokens: "${sized.parallel_words}"}
  catalan_in_spanish: {kind: apertium, input: sampled.source, modes: [cat-spa]}
  pivoted: {kind: pair, source: catalan_in_spanish, target: sampled.target}
  cosines: {kind: similarity, input: "${language.pairs}", model: sentence-transformers/LaBSE}
  similar: {kind: threshold, input: "${language.pairs}", scores: cosines.scores, min: 0.7, max: 0.96}
  clean: {kind: split, input: similar, valid: 0.05}

  unique_mono: {kind: dedup, input: raw_mono, against: [dev, test]}
  mono: {kind: ratio_filter, input: unique_mono}
  unique_spanish: {kind: dedup, input: raw_spanish, against: [dev, test]}
  spanish: {kind: ratio_filter, input: unique_spanish}
