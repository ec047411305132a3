# From your own two files to a scored model. Line N of one file translates line N of the other.
#   torna run experiment.yaml --set source=corpus.es --set target=corpus.an
vars:
  source: corpus.source
  target: corpus.target
  steps:                                # empty: derived from the corpus, as the other settings are

stages:
  raw:
    kind: read
    source: ${source}
    target: ${target}
  # One translation of each source line.
  unique: {kind: dedup, input: raw, by: source}
  plausible: {kind: ratio_filter, input: unique}
  clean: {kind: split, input: plausible, valid: 0.02, test: 0.02}
  # `split` keeps a held-out source out of `train`. This does the same for a held-out target.
  training_pairs: {kind: dedup, input: clean.train, against: [clean.valid, clean.test]}

  vocab: {kind: vocab, inputs: training_pairs, size: 2000}
  model:
    kind: train
    input: training_pairs
    valid: clean.valid
    vocab: vocab
    steps: ${steps}

  translation: {kind: translate, model: model, input: clean.test.source}
  table:
    kind: compare
    systems: {copying the source: clean.test.source, model: translation}
    reference: clean.test.target
