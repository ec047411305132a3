# Sections 2.3 and 2.4: back-translation, and the direct, channel and language models.
include: [cleaning.yaml]

vars:
  size: large
  bt: {data: with_back_translation}     # the stage that the direct model is trained on
  to_back_translate: longest
  vocab_inputs: clean.train
  direct: ${sized.direct}
  start: null                           # a model for the direct one to start from

stages:
  vocab: {kind: vocab, inputs: "${vocab_inputs}", size: "${sized.vocab}"}

  # The channel model's synthetic data is Spanish text, translated forward.
  some_spanish: {kind: select, input: spanish, pick: random, at_most: "${sized.forward_translations}"}
  forward_translated: {kind: apertium, input: some_spanish, modes: "${language.from_spanish}"}
  forward: {kind: pair, source: some_spanish, target: forward_translated}
  with_forward: {kind: concat, inputs: [clean.train, forward]}
  channel:
    kind: train
    input: ${language.channel_data}
    valid: clean.valid
    reverse: true
    arch: ${sized.archs.channel}
    steps: ${sized.channel.steps}
    warmup: ${sized.channel.warmup}
    max_tokens: ${sized.channel.max_tokens}
    lr: ${sized.channel.lr.${lang}}
    <<: &training
      vocab: vocab
      optimizer: ${sized.models.optimizer}
      schedule: ${sized.models.schedule}
      adam_eps: ${sized.models.adam_eps}
      clip_norm: ${sized.models.clip_norm}
      patience: ${sized.models.patience}
      dropout: ${sized.models.dropout}
      attention_dropout: ${sized.models.attention_dropout}

  longest: {kind: select, input: mono, pick: longest, at_most: "${sized.back_translations}"}
  by_apertium: {kind: apertium, input: "${to_back_translate}", modes: "${language.into_spanish}"}
  by_channel:
    kind: translate
    model: channel
    input: ${to_back_translate}
    sampling: {top_k: 50, top_p: 0.93, temperature: 0.7}
    max_length_ratio: ${sized.search.max_length_ratio}
  synthetic: {kind: pair, source: "${language.back_translation}", target: "${to_back_translate}"}
  with_back_translation: {kind: concat, inputs: [clean.train, synthetic]}
  model:
    kind: train
    input: ${bt.data}
    init: ${start}
    valid: clean.valid
    arch: ${sized.archs.${size}}
    steps: ${direct.steps}
    warmup: ${direct.warmup}
    max_tokens: ${sized.models.max_tokens}
    lr: ${direct.lr}
    seed: ${seed}
    <<: *training

  target_language: {kind: concat, inputs: [mono, similar.target]}
  unique_target_language: {kind: dedup, input: target_language}
  lm_text: {kind: split, input: unique_target_language, valid: 0.05}
  lm:
    kind: train_lm
    input: lm_text.train
    valid: lm_text.valid
    vocab: vocab
    arch: ${sized.lm.arch}
    steps: ${sized.lm.steps}
    warmup: ${sized.lm.warmup}
    warmup_init_lr: ${sized.lm.warmup_init_lr}
    max_tokens: ${sized.lm.max_tokens}
    lr: ${sized.lm.lr}
    dropout: ${sized.lm.dropout}
    optimizer: ${sized.models.optimizer}
    schedule: ${sized.models.schedule}
    clip_norm: ${sized.models.clip_norm}
