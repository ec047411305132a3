# The paper's data with a published model in place of its own: NLLB, fine-tuned on the three languages at once.
# NLLB's weights are for non-commercial use. The training is sized for a GPU.
include: [paper/cleaning.yaml]

grid:
  lang: [arg, ast, arn]

vars:
  model: facebook/nllb-200-distilled-600M
  steps: 4000

stages:
  nllb:
    kind: pretrained
    model: ${model}
    source_language: spa_Latn
    added_language_codes: {arg_Latn: spa_Latn, arn_Latn: oci_Latn}
  tagged_train: {kind: concat, inputs: clean.train@lang=*, tags: &tags {arg: <arg>, ast: <ast>, arn: <arn>}, temperature: 5}
  tagged_valid: {kind: concat, inputs: clean.valid@lang=*, tags: *tags}
  tuned:
    kind: train
    init: nllb
    input: tagged_train
    valid: tagged_valid
    languages_by_tag:
      <arg>: {target_language: arg_Latn}
      <ast>: {target_language: ast_Latn}
      <arn>: {target_language: arn_Latn}
    steps: ${steps}
    seed: ${seed}

  untuned_output: {kind: translate, model: nllb, input: test.source, target_language: "${lang}_Latn"}
  tuned_output: {kind: translate, model: tuned, input: test.source, target_language: "${lang}_Latn"}
  table:
    kind: compare
    systems: {untuned: untuned_output@lang=*, tuned: tuned_output@lang=*}
    reference: test.target@lang=*
    column_axis: lang

targets: [table]
