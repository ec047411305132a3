# The settings of the paper's pipelines, at two sizes: `--set scale=paper` gives the paper's own.
vars:
  scale: cpu
  lang: arg
  seed: 1

  languages:
    arg:
      parallel: {source: spa-arg/*.spa.gz, target: spa-arg/*.arg.gz}
      pairs: sampled
      into_spanish: [arg-spa]
      from_spanish: [spa-arg]
      back_translation: by_apertium
      channel_data: with_forward
    ast:
      parallel: {source: spa-ast/*.spa.gz, target: spa-ast/*.ast.gz}
      pairs: sampled
      into_spanish: [ast-spa]
      from_spanish: [spa-ast]
      back_translation: by_channel      # Apertium's pair has no ast-spa
      channel_data: with_forward
    arn:
      parallel: {source: cat-arn/*.cat.gz, target: cat-arn/*.arn.gz}
      pairs: pivoted                    # there is no Spanish-Aranese text
      into_spanish: [oc_aran-ca, cat-spa]
      from_spanish: [es-oc_aran]
      back_translation: by_apertium
      channel_data: clean.train         # the paper made no synthetic data for this channel model
  language: ${languages.${lang}}

  scales:
    cpu:
      parallel_words: 100000            # LaBSE is the slowest step, so it sees a sample
      vocab: 2000
      back_translations: 300000
      forward_translations: 30000
      models:
        optimizer: muon
        schedule: linear
        adam_eps: 1.0e-8
        clip_norm: 1
        dropout: 0
        attention_dropout: 0
        max_tokens: 2048
        patience: 3
      archs:
        base: {dim: 96, heads: 3, ffn: 384, encoder_layers: 2, decoder_layers: 2}
        large: tiny
        channel: {dim: 96, heads: 3, ffn: 384, encoder_layers: 2, decoder_layers: 1}
      direct: {steps: 1000, warmup: 80, lr: 0.012}
      channel: {steps: 700, warmup: 70, max_tokens: 2048, lr: {arg: 0.012, ast: 0.012, arn: 0.012}}
      lm: {arch: tiny, steps: 500, warmup: 50, warmup_init_lr: 0, max_tokens: 2048, lr: 0.012, dropout: 0}
      search: {beam: 4, candidates: 2, max_length_ratio: 1.5}
      sweep: {lenpen: [0, 3], weights: [0, 1]}
      length_study:
        lang: arg
        size: base
        lines: 15000
        words: 150000
        start: warm_start
        direct: {steps: 300, warmup: 30, lr: 0.008}
    paper:
      parallel_words: null
      vocab: 31960
      back_translations: 300000
      forward_translations: 100000
      models:
        optimizer: adam
        schedule: inverse_sqrt
        adam_eps: 1.0e-6
        clip_norm: 0
        dropout: 0.3
        attention_dropout: 0.1
        max_tokens: 8000
        patience: null
      archs: {base: base, large: big, channel: big}
      direct: {steps: 100000, warmup: 10000, lr: 5.0e-5}
      channel: {steps: 60000, warmup: 3000, max_tokens: 10000, lr: {arg: 7.0e-4, ast: 5.0e-5, arn: 7.0e-4}}
      lm: {arch: base, steps: 250000, warmup: 4000, warmup_init_lr: 1.0e-7, max_tokens: 40000, lr: 5.0e-4, dropout: 0.1}
      search: {beam: 5, candidates: 10, max_length_ratio: 3}
      # The paper searched a length penalty from 0 to 2, which is 1 to 3 here, and fixed both weights.
      sweep: {lenpen: [1, 3], weights: [0.5]}
      length_study:
        lang: arn
        size: large
        lines: 100000
        words: 600000
        start: null
        direct: {steps: 50000, warmup: 5000, lr: 5.0e-5}
  sized: ${scales.${scale}}
