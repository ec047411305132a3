# What each step of the recipe adds on `tune`, and the recipe beside Apertium on `test`.
#   torna run recipe-steps.yaml --set data=DIR --set flores=DIR
include: [recipe.yaml]

stages:
  dev_apertium: {kind: apertium, input: dev.source, modes: "${language.modes}"}
  dev_respelt: {kind: replace, input: dev_apertium, rules: "${language.spelling}"}
  dev_student: {kind: translate, model: student, input: dev.source, beam: 4, max_length_ratio: 1.5}
  dev_reranked: {kind: rerank, input: dev_rescored, weights: tuned}
  fidelity: {kind: score, input: dev_student, reference: dev_respelt, metrics: [bleu]}
  on_tune:
    kind: compare
    systems:
      Apertium: dev_apertium
      Apertium, respelt: dev_respelt
      student: dev_student
      final model: dev_nbest
      reranked: dev_reranked
    reference: dev.target

  test_apertium: {kind: apertium, input: test.source, modes: "${language.modes}"}
  test_respelt: {kind: replace, input: test_apertium, rules: "${language.spelling}"}
  on_test:
    kind: compare
    systems:
      Apertium: test_apertium
      Apertium, respelt: test_respelt
      recipe: translation
    reference: test.target

targets: [fidelity, on_tune, on_test]
