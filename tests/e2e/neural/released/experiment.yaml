# cache.zip holds the `v1/store` and `v1/work` that commit 28ccb0f made from this spec: every stage but
# `unfinished` was run, and then `unfinished` was interrupted. The two texts are model-written.
stages:
  pairs: {kind: read, source: pairs.src, target: pairs.tgt}
  vocab: {kind: vocab, inputs: pairs, size: 320}
  model:
    kind: train
    input: pairs
    <<: &training
      vocab: vocab
      arch: {dim: 16, heads: 2, ffn: 16, encoder_layers: 1, decoder_layers: 1}
      steps: 400
      lr: 0.02
      dropout: 0
      precision: fp32
  tuned_model: {kind: train, input: pairs, init: model, reverse: true, <<: *training}
  lm: {kind: train_lm, input: pairs.target, <<: *training, steps: 20}
  unfinished: {kind: train, input: pairs, valid: pairs, <<: *training, steps: 200, seed: 2}

  # Its weights stay as initialised, and each step's loss identifies the one pair in its batch.
  untrained: {kind: train, input: pairs, <<: *training, steps: 30, lr: 1e-30, max_tokens: 1, seed: 7}

  output: {kind: translate, model: model, input: pairs.source, beam: 3, precision: fp32}
  sampled: {kind: translate, model: model, input: pairs.source, sampling: {top_k: 3, temperature: 9, seed: 3}, max_length_ratio: 0, precision: fp32}
  rescored: {kind: rescore, input: output, source: pairs.source, channel: tuned_model, lm: lm, precision: fp32}
  weights: {kind: tune, input: rescored, reference: pairs.target, trials: 5, metric: chrf}
  reranked: {kind: rerank, input: rescored, weights: weights}
