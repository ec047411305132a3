# An example of each stage kind, on the sample that `torna init` writes.
grid: {lenpen: [0.6, 1.4]}
stages:
  raw: {kind: read, source: sample/train.src, target: sample/train.tgt}
  dev: {kind: read, source: sample/dev.src, target: sample/dev.tgt}
  test: {kind: read, source: sample/test.src, target: sample/test.tgt}
  mono: {kind: read, text: sample/mono.*}
  imported: {kind: file, path: sample/mono.tgt}
  lengths:
    kind: command
    inputs: {text: raw.source}
    outputs: [scores]
    tools: [awk]
    run: awk '{print length}' "$text" > "$scores"
  archive: {kind: download, url: https://example.org/news.txt.gz}
  wikipedia: {kind: opus, corpus: wikimedia, version: v20230407, languages: [an]}
  unique: {kind: dedup, input: raw, against: [dev, test]}
  plausible: {kind: ratio_filter, input: unique, max_tokens: 100, max_token_ratio: 3}
  denoised: {kind: noise_filter, input: plausible, copies: false}
  in_language: {kind: language_filter, input: denoised, side: target, like: mono}
  cosines: {kind: similarity, input: dev, model: ./encoder}
  not_too_short: {kind: threshold, input: raw, scores: lengths.scores, min: 10}
  short: {kind: select, input: mono, max_words: 10, pick: random, size: 50}
  clean: {kind: split, input: in_language, valid: 50}
  joined: {kind: join, input: clean.train, max_lines: 3, order: random}
  mixed: {kind: concat, inputs: [clean.train, joined], weights: [1, 0.5]}
  synthetic: {kind: pair, source: back_translated, target: short}
  phrases: {kind: cut, input: mono, min_words: 2, max_words: 5}
  respelled: {kind: replace, input: mono, rules: [{find: '\.\.\.', with: …}]}
  spanish: {kind: apertium, input: short, modes: [arg-spa]}
  vocab: {kind: vocab, inputs: [clean.train, mono], size: 500}
  model: {kind: train, input: mixed, valid: clean.valid, vocab: vocab, arch: tiny, steps: 2000}
  channel: {kind: train, input: clean.train, reverse: true, vocab: vocab, arch: tiny, steps: 2000}
  lm: {kind: train_lm, input: mono, vocab: vocab, arch: tiny, steps: 2000}
  output: {kind: translate, model: model, input: test.source, lenpen: "${lenpen}"}
  samples: {kind: translate, model: model, input: dev.source, beam: 32, sampling: {top_p: 0.9}}
  back_translated: {kind: translate, model: channel, input: short, sampling: {top_k: 10}}
  searched:
    kind: noisy_channel
    input: dev.source
    model: model
    channel: channel
    lm: lm
    weights: tuned
  rescored: {kind: rescore, input: samples.nbest, source: dev.source, channel: channel, lm: lm}
  tuned: {kind: tune, input: rescored, reference: dev.target, metric: chrf, trials: 50}
  reranked: {kind: rerank, input: rescored, channel_weight: 0.5, lm_weight: 0.2}
  consensus: {kind: mbr, input: samples.nbest, metric: chrf}
  quality: {kind: comet, input: consensus, source: dev.source, reference: dev.target}
  nllb:
    kind: pretrained
    model: facebook/nllb-200-distilled-600M
    source_language: spa_Latn
    target_language: arg_Latn
    added_language_codes: {arg_Latn: spa_Latn}
  shipped: {kind: export, model: nllb, format: ctranslate2}
  scores: {kind: score, input: consensus, reference: dev.target, metrics: [chrf, placeholders]}
  table:
    kind: compare
    systems: {copy: test.source, model: output@lenpen=*}
    reference: test.target
  dev_output: {kind: translate, model: model, input: dev.source, lenpen: "${lenpen}"}
  dev_scores: {kind: score, input: dev_output, reference: dev.target}
  winner: {kind: select_best, candidates: output@lenpen=*, scores: dev_scores@lenpen=*, metric: chrf}
  analysis: {kind: analyze, systems: output@lenpen=*, source: test.source, reference: test.target}
