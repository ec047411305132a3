# Spanish to Aragonese by the paper's steps, with models sized for a CPU.
#   torna run spa-arg.yaml --set data=DIR --set flores=DIR
include: [paper/decoding.yaml]

stages:
  scores: {kind: score, input: translation, reference: test.target}
  plain_scores: {kind: score, input: plain, reference: test.target}
  apertium_scores: {kind: score, input: rule_based, reference: test.target}
  table:
    kind: compare
    systems: {beam search: plain, noisy channel: translation, Apertium: rule_based}
    reference: test.target

targets: [translation, scores, plain_scores, apertium_scores, table]
