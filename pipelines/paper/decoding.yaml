# Sections 2.5 and 2.6: the sweep on dev data, then the test set with and without the noisy channel.
include: [models.yaml]

vars:
  weights: tuned

stages:
  dev_nbest:
    kind: translate
    model: model
    input: dev.source
    beam: 10
    max_length_ratio: ${sized.search.max_length_ratio}
  dev_rescored: {kind: rescore, input: dev_nbest, source: dev.source, channel: channel, lm: lm}
  tuned:
    kind: tune
    input: dev_rescored
    reference: dev.target
    trials: 137
    lenpen: ${sized.sweep.lenpen}
    channel_weight: ${sized.sweep.weights}
    lm_weight: ${sized.sweep.weights}

  plain:
    kind: translate
    <<: &search
      model: model
      input: test.source
      weights: ${weights}
      beam: ${sized.search.beam}
      max_length_ratio: ${sized.search.max_length_ratio}
  translation:
    kind: noisy_channel
    exact: true
    channel: channel
    lm: lm
    candidates: ${sized.search.candidates}
    <<: *search
  rule_based: {kind: apertium, input: test.source, modes: "${language.from_spanish}"}
