# The paper's Table 5: do long back-translations help more than short ones? Each group is cut to an equal number
# of lines, as in the paper, and also to an equal number of words, which is the control that the paper lacks.
include: [paper/models.yaml]

grid:
  equal: [lines, words]
  bt:
    none: {min: 1, max: null, amount: nothing, data: with_back_translation}
    short: {min: 1, max: 10, amount: "${equal}", data: with_back_translation}
    mid: {min: 11, max: 20, amount: "${equal}", data: with_back_translation}
    long: {min: 21, max: null, amount: "${equal}", data: with_back_translation}
  seed: [1, 2, 3]

vars:
  study: ${sized.length_study}
  lang: ${study.lang}
  size: ${study.size}
  direct: ${study.direct}
  start: ${study.start}
  to_back_translate: bucket
  amounts:
    nothing: {lines: 0, words: null}
    lines: {lines: "${study.lines}", words: null}
    words: {lines: null, words: "${study.words}"}

stages:
  # A small model learns to align its two sides suddenly, at a step that is a matter of luck. In a short run
  # that would outweigh the data, so at CPU size each seed's cells start from one model that is past it.
  warm_start:
    kind: train
    input: clean.train
    valid: clean.valid
    vocab: vocab
    arch: ${sized.archs.${size}}
    steps: 450
    warmup: 45
    patience: 3
    lr: 0.012
    optimizer: muon
    dropout: 0
    seed: ${seed}
  bucket:
    kind: select
    input: mono
    pick: random
    min_words: ${bt.min}
    max_words: ${bt.max}
    size: ${amounts.${bt.amount}.lines}
    tokens: ${amounts.${bt.amount}.words}
  output:
    kind: translate
    model: model
    input: test.source
    beam: ${sized.search.beam}
    max_length_ratio: ${sized.search.max_length_ratio}
  table5:
    kind: compare
    systems: output@bt=*@seed=*
    reference: test.target
    length_groups: [10, 20]

targets: [table5]
