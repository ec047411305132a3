# English to German on Multi30k (Elliott et al., 2016), the standard small benchmark, with automatic
# hyperparameters. The text is tokenised and in lower case, and published scores are BLEU on it as it is.
vars:
  url: https://github.com/multi30k/dataset/archive/refs/heads/master.zip
  files: "**/data/task1/tok"
  steps:                                # empty: derived from the corpus, as the other settings are

stages:
  archive: {kind: download, url: "${url}"}
  pairs:
    kind: read
    from: archive
    source: ${files}/train.lc.norm.tok.en
    target: ${files}/train.lc.norm.tok.de
  val:
    kind: read
    from: archive
    source: ${files}/val.lc.norm.tok.en
    target: ${files}/val.lc.norm.tok.de
  test:
    kind: read
    from: archive
    source: ${files}/test_2016_flickr.lc.norm.tok.en
    target: ${files}/test_2016_flickr.lc.norm.tok.de

  vocab: {kind: vocab, inputs: pairs}
  model: {kind: train, input: pairs, valid: val, vocab: vocab, steps: "${steps}"}
  translation: {kind: translate, model: model, input: test.source}
  scores: {kind: score, input: translation, reference: test.target, tokenize: none}
