# The paper's Table 4: model size, back-translation and reranking, on Aragonese.
include: [paper/decoding.yaml]

grid:
  size: [base, large]
  bt:
    without: {data: clean.train}
    with: {data: with_back_translation}

vars:
  weights: tuned@size=large@bt=with     # the paper tunes once

stages:
  table4:
    kind: compare
    systems:
      beam search: plain@size=*@bt=*
      noisy channel: translation@size=*@bt=*
    reference: test.target

targets: [table4]
