# Downloads OPUS, PILAR and FLORES+, and lays them out for the other pipelines:
#
#   corpora.data      parallel/PAIR/CORPUS.LANG.gz and mono/LANG/CORPUS.gz
#   flores_sets.data  tune.LANG and test.LANG, the two halves of FLORES+ dev, and devtest.LANG
#
# A pipeline includes this file and reads `${data}/...` with `from: corpora.data`, and `${flores}/...`
# with `from: flores_sets.data`. With `--set data=DIR` or `--set flores=DIR`, that directory is read
# instead and nothing is downloaded for it.
#
# These are not the corpora behind the figures in torna's docs/results.md, which lists those.
# Only FLORES+ has a checksum. Each other download prints its own, to write here as `sha256`.
# FLORES+'s authors ask that it is never published as plain text.

vars:
  data: .
  flores: .
  opus_url: https://object.pouta.csc.fi
  pilar_url: https://github.com/transducens/PILAR/raw/main
  flores_sha256: fb35b44123a098b6c63c20d68f84258bc17075cf207de65ec96a9b13649e3b09

stages:
  opus_arg: {kind: opus, url: "${opus_url}", corpus: WikiMatrix, version: v1, languages: [es, an]}
  opus_ast: {kind: opus, url: "${opus_url}", corpus: wikimedia, version: v20230407, languages: [es, ast]}
  opus_spa: {kind: opus, url: "${opus_url}", corpus: TED2020, version: v1, languages: [es]}

  pilar_arg_crawled: {kind: download, url: "${pilar_url}/aragonese/crawled.zip"}
  pilar_arg_literary: {kind: download, url: "${pilar_url}/aragonese/literary.zip"}
  pilar_ast_crawled: {kind: download, url: "${pilar_url}/asturian/crawled.zip"}
  pilar_ast_literary: {kind: download, url: "${pilar_url}/asturian/literary.zip"}
  pilar_arn_crawled: {kind: download, url: "${pilar_url}/aranese/crawled.zip"}
  pilar_dogc_cat: {kind: download, url: "${pilar_url}/aranese/sentences.aranese_catalan.filtered.catalan.zip"}
  pilar_dogc_arn: {kind: download, url: "${pilar_url}/aranese/sentences.aranese_catalan.filtered.aranese.zip"}
  flores_archive:
    kind: download
    url: ${pilar_url}/FLORES%2B.zip
    sha256: ${flores_sha256}
    password: multilingual machine translation # published in PILAR's README

  corpora:
    kind: command
    resources: {local: true}
    inputs:
      opus_arg: opus_arg
      opus_ast: opus_ast
      opus_spa: opus_spa
      arg_crawled: pilar_arg_crawled
      arg_literary: pilar_arg_literary
      ast_crawled: pilar_ast_crawled
      ast_literary: pilar_ast_literary
      arn_crawled: pilar_arn_crawled
      dogc_cat: pilar_dogc_cat
      dogc_arn: pilar_dogc_arn
    outputs: [data]
    run: |
      put() { mkdir -p "$(dirname "$data/$1")"; gzip -n < "$2" > "$data/$1.gz"; }
      put_pair() { put "parallel/spa-$1/$2.spa" "$3/source"; put "parallel/spa-$1/$2.$1" "$3/target"; }
      # Each of PILAR's archives holds one text. With none or several, `put` finds no such file.
      put_only() { put "$1" "$(find "$2/" -type f -name '[!.]*.txt')"; }

      put_pair arg wikimatrix "$opus_arg"
      put_pair ast wikimedia "$opus_ast"
      put mono/spa/ted2020 "$opus_spa"
      put_only mono/arg/pilar-crawled "$arg_crawled"
      put_only mono/arg/pilar-literary "$arg_literary"
      put_only mono/ast/pilar-crawled "$ast_crawled"
      put_only mono/ast/pilar-literary "$ast_literary"
      put_only mono/arn/pilar-crawled "$arn_crawled"
      put_only parallel/cat-arn/pilar-dogc.cat "$dogc_cat"
      put_only parallel/cat-arn/pilar-dogc.arn "$dogc_arn"

  flores_sets:
    kind: command
    resources: {local: true}
    inputs: {archive: flores_archive}
    outputs: [data]
    run: |
      mkdir -p "$data"
      for lang in spa arg ast arn; do
        head -n 497 "$archive/FLORES+/dev/dev.${lang}_Latn" > "$data/tune.$lang"
        tail -n +498 "$archive/FLORES+/dev/dev.${lang}_Latn" > "$data/test.$lang"
        cat "$archive/FLORES+/devtest/devtest.${lang}_Latn" > "$data/devtest.$lang"
      done
