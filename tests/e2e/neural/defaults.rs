//! Writing out a default that the reference states in prose moves no key.

use super::create_project;

#[test]
fn written_defaults_move_no_key() {
    const TRAIN: &str = "kind: train, input: pairs, vocab: vocab";
    const TRAIN_LM: &str = "kind: train_lm, input: pairs.target, vocab: vocab";
    const TRANSLATE: &str = "kind: translate, model: model, input: dev.source";
    const NOISY: &str =
        "kind: noisy_channel, model: model, channel: channel, lm: lm, input: dev.source";
    const SMALL: &str =
        "arch: {dim: 256, heads: 4, ffn: 1024, encoder_layers: 3, decoder_layers: 3}";
    const INIT_ARCH: &str =
        "arch: {dim: 32, heads: 2, ffn: 32, encoder_layers: 1, decoder_layers: 1}";
    // Each case has a kind, other fields, the defaults that then apply, and a value that is no default.
    let cases = [
        (
            TRAIN,
            "steps: 9,",
            "arch: small, norm: pre, positions: rotary, label_smoothing: 0.1",
            "norm: post",
        ),
        (TRAIN, "steps: 10000,", "warmup: 1000, validate_every: 1000", "arch: tiny"),
        (
            TRAIN,
            "steps: 9,",
            "max_tokens: 2048, optimizer: adam, dropout: 0.1, rdrop_alpha: 0",
            "dropout: 0",
        ),
        // Without `steps`, a setting that is written is no longer derived.
        (TRAIN, "", "seed: 1", "dropout: 0.1"),
        (TRAIN, "", "seed: 1", "arch: small"),
        (TRAIN, "", "seed: 1", "steps: 10000"),
        (TRAIN, "steps: 9,", SMALL, "label_smoothing: 0"),
        (TRAIN, "steps: 50,", "warmup: 5, validate_every: 100", "warmup: 1000"),
        (TRAIN, "steps: 90000,", "warmup: 4000, validate_every: 2000", "validate_every: 9000"),
        (TRAIN, "steps: 9, arch: base,", "norm: post, positions: sinusoidal", "norm: pre"),
        (TRAIN, "steps: 9, init: model,", "norm: post, positions: rotary", "norm: pre"),
        (TRAIN, "steps: 9, init: model,", INIT_ARCH, "arch: small"),
        (
            TRAIN_LM,
            "steps: 9,",
            "arch: small, norm: pre, label_smoothing: 0",
            "label_smoothing: 0.1",
        ),
        (TRAIN_LM, "steps: 9, arch: big,", "norm: pre, positions: sinusoidal", "positions: rotary"),
        (TRANSLATE, "", "beam: 5", "beam: 1"),
        (TRANSLATE, "sampling: {top_k: 2},", "beam: 1", "beam: 5"),
        (NOISY, "", "beam: 5, candidates: 6", "candidates: 5"),
        (NOISY, "", "exact: false", "exact: true"),
        (NOISY, "beam: 2,", "candidates: 3", "candidates: 6"),
    ];
    let mut stages = vec![
        "channel: {kind: train, input: pairs, reverse: true, <<: *training}".to_owned(),
        "lm: {kind: train_lm, input: pairs.target, <<: *training}".to_owned(),
    ];
    for (index, (kind, fields, defaults, other)) in cases.iter().enumerate() {
        for (name, written) in [("unset", ""), ("default", defaults), ("other", other)] {
            stages.push(format!("{name}{index}: {{{kind}, {fields} {written}}}"));
        }
    }
    let project = create_project(&stages.iter().map(String::as_str).collect::<Vec<_>>());
    project.edit("steps: 40", "steps: 1\n      norm: post").run(&["model", "channel", "lm", "dev"]);
    let plan = project.plan(&[]);
    for (index, case) in cases.iter().enumerate() {
        let get_key =
            |name| plan.stage(&format!("{name}{index}"))["key"].as_str().unwrap().to_owned();
        assert_eq!(get_key("unset"), get_key("default"), "{case:?}");
        assert_ne!(get_key("unset"), get_key("other"), "{case:?}");
    }
}
