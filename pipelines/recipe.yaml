# Spanish to Aragonese, Asturian and Aranese: small models that learn from Apertium, and then from real text.
# Apertium makes training data, and never sees the test set.
#   torna run recipe.yaml --set data=DIR --set flores=DIR --only lang=arg
include: [data.yaml]

grid:
  lang: [arg, ast, arn]

vars:
  prose: "[!c]*"                        # the Spanish that is used whole: not the old novels, nor Common Voice's short lines
  phrase_words: 1000000
  steps: {student: 2800, channel: 300, adapted: 600, lm: 500}
  languages:
    arg:
      modes: [spa-arg]
      parallel: {source: spa-arg/*.spa.gz, target: spa-arg/*.arg.gz}
      pairs: sampled
      model: student                    # the real text mixes several spellings, so it only reranks
      spelling:                         # each language's rules were chosen on `tune`
        - {find: 'qu([aáoó])', with: 'cu\1'}
        - {find: 'Qu([aáoó])', with: 'Cu\1'}
        - {find: 'qü', with: 'cu'}
        - {find: '\b(\p{Ll}+|To)tz\b', with: '\1z'}
        - {find: '\bsc([eéií])', with: 'c\1'}
        - {find: '\bell(s?)\b', with: 'él\1'}
        - {find: '\bLO (\p{Ll})', with: 'Lo \1'}
    ast:
      modes: [spa-ast]
      parallel: {source: spa-ast/*.spa.gz, target: spa-ast/*.ast.gz}
      pairs: sampled
      model: adapted
      spelling:
        - {find: '«', with: '“'}
        - {find: '»', with: '”'}
        - {find: '’', with: "'"}
        - {find: ' +([,.;:)])', with: '\1'}
        - {find: '([aeiouáéíóú]) el ([^aeiouháéíóúAEIOUHÁÉÍÓÚ])', with: '\1''l \2'}
    arn:
      modes: [es-oc_aran]
      parallel: {source: cat-arn/*.cat.gz, target: cat-arn/*.arn.gz}
      pairs: pivoted                    # there is no Spanish-Aranese text
      model: adapted
      spelling:
        - {find: '’', with: "'"}
        - {find: '(?i)\b([dlmnst]|pr|qu) ?'' ?', with: '\1'''}
        - {find: '([au])ments\b', with: '\1ment'}
        - {find: '\bpas\b', with: 'non'}
        - {find: '\bPas\b', with: 'Non'}
        - {find: 'ión\b', with: 'ion'}
  language: ${languages.${lang}}

stages:
  dev: {kind: read, from: flores_sets.data, source: "${flores}/tune.spa", target: "${flores}/tune.${lang}"}
  test: {kind: read, from: flores_sets.data, source: "${flores}/test.spa", target: "${flores}/test.${lang}"}
  held_out: {kind: read, from: flores_sets.data, text: ["${flores}/tune.spa", "${flores}/test.spa"]}

  # Spanish for Apertium to translate: whole sentences, and a patchwork of the phrases that have the rarer words.
  raw_spanish: {kind: read, from: corpora.data, text: "${data}/mono/spa/*.gz"}
  raw_prose: {kind: read, from: corpora.data, text: "${data}/mono/spa/${prose}.gz"}
  spanish: {kind: dedup, input: raw_spanish, against: held_out}
  unique_prose: {kind: dedup, input: raw_prose, against: held_out}
  plausible_prose: {kind: ratio_filter, input: unique_prose}
  sentences: {kind: select, input: plausible_prose, pick: random, at_most_tokens: 1200000}
  to_cut: {kind: concat, inputs: [spanish, sentences]}
  phrases: {kind: cut, input: to_cut, min_words: 2, max_words: 4}
  varied: {kind: select, input: phrases, pick: varied, at_most_tokens: "${phrase_words}"}
  patchwork: {kind: join, input: varied, order: random, min_lines: 2, max_lines: 8}
  to_translate: {kind: concat, inputs: [sentences, patchwork]}
  translated: {kind: apertium, input: to_translate, modes: "${language.modes}"}
  as_translated: {kind: pair, source: to_translate, target: translated}
  forward: {kind: replace, input: as_translated, rules: "${language.spelling}"}

  vocab: {kind: vocab, inputs: forward, size: 4000}
  student:
    kind: train
    input: forward
    vocab: vocab
    arch: tiny
    positions: aligned
    steps: ${steps.student}
    warmup: 100
    lr: 0.012
    <<: &training {optimizer: muon, max_tokens: 4096, weight_decay: 0.05, dropout: 0, label_smoothing: 0}

  # Real text of the target language, alone and in pairs.
  raw_mono: {kind: read, from: corpora.data, text: "${data}/mono/${lang}/*.gz"}
  unique_mono: {kind: dedup, input: raw_mono, against: [dev, test]}
  quiet_mono: {kind: noise_filter, input: unique_mono, min_letters: 0.8}
  plausible_mono: {kind: ratio_filter, input: quiet_mono, min_tokens: 4, max_tokens: 70}
  mono: {kind: replace, input: plausible_mono, rules: "${language.spelling}"}

  raw:
    kind: read
    from: corpora.data
    source: ${data}/parallel/${language.parallel.source}
    target: ${data}/parallel/${language.parallel.target}
  unique: {kind: dedup, input: raw, by: source, against: [dev, test]}
  plausible: {kind: ratio_filter, input: unique, max_tokens: 70, max_token_ratio: 2, max_char_ratio: 1.6}
  quiet: {kind: noise_filter, input: plausible}
  in_language: {kind: language_filter, input: quiet, like: mono}
  sampled: {kind: select, input: in_language, pick: varied, at_most_tokens: 400000}
  catalan_in_spanish: {kind: apertium, input: sampled.source, modes: [cat-spa]}
  pivoted: {kind: pair, source: catalan_in_spanish, target: sampled.target}
  respelt: {kind: replace, input: "${language.pairs}", rules: "${language.spelling}"}
  real: {kind: join, input: respelt, order: random, min_lines: 1, max_lines: 3, max_words: 40}

  # The student already copies and aligns, so a few steps reverse its direction.
  both_ways: {kind: concat, inputs: [forward, real], weights: [0.5, 1]}
  channel:
    kind: train
    input: both_ways
    reverse: true
    init: student
    steps: ${steps.channel}
    warmup: 20
    lr: 0.012
    <<: *training
  back_translated: {kind: translate, model: channel, input: mono, beam: 1, max_length_ratio: 1.3}
  backward: {kind: pair, source: back_translated, target: mono}
  mixed: {kind: concat, inputs: [forward, real, backward], weights: [0.5, 1, 1]}
  adapted: {kind: train, input: mixed, init: student, steps: "${steps.adapted}", warmup: 20, lr: 0.003, <<: *training}

  real_text: {kind: concat, inputs: [mono, respelt.target]}
  lm: {kind: train_lm, input: real_text, vocab: vocab, arch: tiny, steps: "${steps.lm}", lr: 0.012, <<: *training}

  dev_nbest: {kind: translate, input: dev.source, <<: &search {model: "${language.model}", beam: 16, max_length_ratio: 1.5}}
  dev_rescored: {kind: rescore, input: dev_nbest, source: dev.source, channel: channel, lm: lm}
  tuned: {kind: tune, input: dev_rescored, reference: dev.target, lenpen: [0, 2], channel_weight: [0, 1], lm_weight: [0, 1]}

  nbest: {kind: translate, input: test.source, <<: *search}
  rescored: {kind: rescore, input: nbest, source: test.source, channel: channel, lm: lm}
  translation: {kind: rerank, input: rescored, weights: tuned}
  scores: {kind: score, input: translation, reference: test.target}

targets: [translation, scores]
