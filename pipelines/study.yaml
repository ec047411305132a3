# A whole study on your own files: filter a crawl, back-translate twice, sweep the learning rate on dev data,
# and score on two test sets. `similarity` downloads LaBSE, 1.9 GB, on first use.
vars:
  crawl: crawl.parquet
  columns: [translation.src, translation.tgt]
  data: data                            # holds mono, dev and each test set, as NAME.src and NAME.tgt
  encoder: sentence-transformers/LaBSE
  subwords: 2000
  arch: tiny
  steps: 2000

grid:
  round:
    first: {teacher: backward_baseline}
    second: {teacher: backward@round=first}
  lr: [0.003, 0.01]
  set: [news, speech]

targets: [table]

stages:
  raw: {kind: read, parquet: "${crawl}", columns: "${columns}"}
  raw_source: {kind: read, text: "${data}/mono.src"}
  raw_target: {kind: read, text: "${data}/mono.tgt"}
  dev: {kind: read, source: "${data}/dev.src", target: "${data}/dev.tgt"}
  test: {kind: read, source: "${data}/${set}.src", target: "${data}/${set}.tgt"}

  unique: {kind: dedup, input: raw, against: &held_out [dev, test@set=*]}
  source_text: {kind: dedup, input: raw_source, against: *held_out}
  target_text: {kind: dedup, input: raw_target, against: *held_out}
  plausible: {kind: ratio_filter, input: unique}
  cosines: {kind: similarity, input: plausible, model: "${encoder}"}
  clean: {kind: threshold, input: plausible, scores: cosines, top_fraction: 0.8}
  vocab: {kind: vocab, inputs: clean, size: "${subwords}"}

  baseline: &training {kind: train, input: clean, valid: dev, vocab: vocab, arch: "${arch}", steps: "${steps}", optimizer: muon, lr: 0.01}
  backward_baseline: {<<: *training, reverse: true}

  # Each round's forward model makes the training data of the next round's teacher.
  back_translated: {kind: translate, model: "${round.teacher}", input: target_text, sampling: {top_k: 10}}
  synthetic: {kind: pair, source: back_translated, target: target_text}
  mixed: {kind: concat, inputs: [clean, synthetic]}
  forward: {<<: *training, input: mixed}
  translated: {kind: translate, model: forward, input: source_text, sampling: {top_k: 10}}
  forward_pairs: {kind: pair, source: source_text, target: translated}
  backward_data: {kind: concat, inputs: [clean, forward_pairs]}
  backward: {<<: *training, input: backward_data, reverse: true}

  candidate: {<<: *training, input: mixed@round=second, lr: "${lr}"}
  dev_output: {kind: translate, model: candidate, input: dev.source}
  dev_score: {kind: score, input: dev_output, reference: dev.target}
  winner: {kind: select_best, candidates: candidate@lr=*, scores: dev_score@lr=*, metric: chrf}

  baseline_output: {kind: translate, model: baseline, input: test.source}
  first_output: {kind: translate, model: forward@round=first, input: test.source}
  final_output: {kind: translate, model: winner, input: test.source}
  table:
    kind: compare
    systems: {baseline: baseline_output@set=*, one round: first_output@set=*, two rounds: final_output@set=*}
    reference: test.target@set=*
    column_axis: set
