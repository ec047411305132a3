# The whole paper: three languages with one vocabulary, and its Tables 3, 6 and 7. `torna report` adds Table 1.
include: [paper/decoding.yaml]

grid:
  lang: [arg, ast, arn]
  bt:
    without: {data: clean.train}
    with: {data: with_back_translation}

vars:
  vocab_inputs: clean.train@lang=*
  weights: tuned@lang=arg@bt=with       # the paper tunes once, on Aragonese

stages:
  table3:
    kind: compare
    systems:
      Apertium: rule_based@lang=*
      beam search: plain@lang=*@bt=*
      noisy channel: translation@lang=*@bt=*
    reference: test.target@lang=*
  tables6and7:
    kind: analyze
    systems: translation@lang=*@bt=with
    source: test.source@lang=*
    reference: test.target@lang=*
    vocab: vocab
    train: clean.train@lang=*

targets: [table3, tables6and7]
