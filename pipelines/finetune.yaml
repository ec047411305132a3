# Fine-tunes a published model on your own two files, and compares it with the untuned model.
#   torna run experiment.yaml --set source=corpus.es --set target=corpus.ast
# NLLB's weights are for non-commercial use. For T5, leave the codes empty and give `source_prefix`.
vars:
  source: corpus.source
  target: corpus.target
  model: facebook/nllb-200-distilled-600M
  source_language: spa_Latn
  target_language: ast_Latn
  source_prefix:
  steps: 1000
  lora: {rank: 16}                      # leave it empty to tune every weight
  samples: 32

stages:
  raw: {kind: read, source: "${source}", target: "${target}"}
  unique: {kind: dedup, input: raw, by: source}
  plausible: {kind: ratio_filter, input: unique}
  clean: {kind: split, input: plausible, valid: 200, test: 500}
  training_pairs: {kind: dedup, input: clean.train, against: [clean.valid, clean.test]}

  base:
    kind: pretrained
    model: ${model}
    source_language: ${source_language}
    target_language: ${target_language}
    source_prefix: ${source_prefix}
    # For a language that the model lacks: added_language_codes: {arg_Latn: spa_Latn}
  tuned:
    kind: train
    init: base
    input: training_pairs
    valid: clean.valid
    steps: ${steps}
    lora: ${lora}

  untuned_output: {kind: translate, model: base, input: clean.test.source}
  tuned_output: {kind: translate, model: tuned, input: clean.test.source}
  sampled: {kind: translate, model: tuned, input: clean.test.source, beam: "${samples}", sampling: {epsilon_cutoff: 0.02}}
  mbr_output: {kind: mbr, input: sampled.nbest, metric: chrf}
  table:
    kind: compare
    systems: {untuned: untuned_output, tuned: tuned_output, tuned with MBR: mbr_output}
    reference: clean.test.target
