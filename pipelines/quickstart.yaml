# A whole experiment in under a minute: does back-translating long sentences help more than short ones?
# The sample is synthetic: two invented languages, written by a small program.
grid:
  bt:                                   # the first value is the baseline
    short: {min: 1, max: 8}
    long: {min: 9, max: 100}

stages:
  # Read and clean the data.
  raw: {kind: read, source: sample/train.src, target: sample/train.tgt}
  mono: {kind: read, text: sample/mono.tgt}
  dev: {kind: read, source: sample/dev.src, target: sample/dev.tgt}
  test: {kind: read, source: sample/test.src, target: sample/test.tgt}
  unique: {kind: dedup, input: raw, against: [dev, test]}
  plausible: {kind: ratio_filter, input: unique}
  clean: {kind: split, input: plausible}
  target_text: {kind: dedup, input: mono, against: [dev, test]}
  vocab: {kind: vocab, inputs: [clean.train], size: 500}

  # The reverse model back-translates, and later serves as the channel model.
  channel:
    kind: train
    input: clean.train
    valid: clean.valid
    reverse: true
    <<: &training
      vocab: vocab
      arch: {dim: 64, heads: 4, ffn: 256, encoder_layers: 2, decoder_layers: 2}
      steps: 600
      max_tokens: 600
      optimizer: muon
      lr: 0.005
  bucket:
    kind: select
    input: target_text
    min_words: ${bt.min}
    max_words: ${bt.max}
    size: 400
  back_translated:
    kind: translate
    model: channel
    input: bucket
    sampling: {top_k: 50, top_p: 0.93, temperature: 0.7}
  synthetic: {kind: pair, source: back_translated, target: bucket}
  mixed: {kind: concat, inputs: [clean.train, synthetic]}

  model: {kind: train, input: mixed, valid: dev, <<: *training}
  lm_text: {kind: concat, inputs: [clean.train.target, target_text]}
  lm: {kind: train_lm, input: lm_text, valid: dev.target, <<: *training}

  # Translate with and without the noisy channel, and score both.
  plain: {kind: translate, model: model, input: test.source}
  translation:
    kind: noisy_channel
    model: model
    channel: channel
    lm: lm
    input: test.source
    channel_weight: 0.3
    lm_weight: 0.1
  scores: {kind: score, input: translation, reference: test.target}
  copying: {kind: score, input: test.source, reference: test.target}
  table:
    kind: compare
    systems: {beam search: plain@bt=*, noisy channel: translation@bt=*}
    reference: test.target
