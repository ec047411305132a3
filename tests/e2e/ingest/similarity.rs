//! The `similarity` stage, with a tiny encoder and against sentence-transformers with real ones.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::project::{Project, RunningProcess, get_repository_root, get_required_path};
use crate::tiny_encoder;

const SPEC: &str = "
vars: {model: ./encoder}
stages:
  pairs: {kind: read, source: source.txt, target: target.txt}
  cosines: {kind: similarity, input: pairs, model: '${model}'}
";

fn create_project(source: &str, target: &str) -> Project {
    let project = Project::with_spec(SPEC);
    tiny_encoder::add(
        project.write("source.txt", source).write("target.txt", target),
        "encoder",
        1,
    );
    project
}

fn parse_numbers(text: &str) -> Vec<f64> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn blank_and_huge_lines_get_a_cosine_each() {
    let project = create_project(
        &format!("same\n\n{}\ncafé\n", "a b ".repeat(250_000)),
        "same\nb\nc\ncafe\u{301}\n",
    );
    let run = project.run(&[]).assert_stderr_contains(&[&format!(
        "line 3 was cut to the model's limit of {} tokens",
        tiny_encoder::MAX_TOKENS
    )]);
    assert_eq!(run.stage("cosines")["metrics"]["cut_lines"], 1);
    let cosines = parse_numbers(&project.read_result("cosines.scores"));
    assert_eq!(
        cosines.iter().map(|&cosine| cosine == 1.0).collect::<Vec<_>>(),
        [true, false, false, true]
    );
    assert!(cosines.iter().all(|cosine| cosine.abs() <= 1.0));
}

#[test]
fn the_encoder_is_keyed_by_its_weights_and_checked_before_any_work() {
    let project = create_project("a\n", "b\n");
    project
        .assert_spec_rejected(&["--set", "model=./missing"], &["modules.json", "give a directory"]);
    project.run(&[]);
    tiny_encoder::add(&project, "moved", 1);
    assert_eq!(project.run(&["--set", "model=./moved"]).list_executed_ids(), [""; 0]);
    tiny_encoder::add(&project, "encoder", 2);
    assert_eq!(project.run(&[]).list_executed_ids(), ["cosines"]);
}

#[test]
fn tags_are_not_embedded() {
    let project = create_project("same\nab\n", "same\ncd\n");
    project.run(&[]);
    let untagged = project.read_result("cosines.scores");
    project.edit("input: pairs", "input: tagged");
    project.edit("stages:", "stages:\n  tagged: {kind: concat, inputs: [pairs], tags: ['<bt>']}");
    project.run(&[]);
    assert!(project.read_result("tagged.source").starts_with("<bt> same"));
    assert_eq!(project.read_result("cosines.scores"), untagged);
}

#[test]
fn the_encoder_s_default_prompt_precedes_every_sentence() {
    const CONFIG: &str = "encoder/config_sentence_transformers.json";
    let project = create_project("query ab\n", "query cd\n");
    project.run(&[]);
    let expected = project.read_result("cosines.scores");
    project.write(CONFIG, r#"{"prompts": {"q": "query "}, "default_prompt_name": null}"#);
    assert!(project.run(&[]).list_executed_ids().is_empty());
    project.write("source.txt", "ab\n").write("target.txt", "cd\n").run(&[]);
    assert_ne!(project.read_result("cosines.scores"), expected);
    project.write(CONFIG, project.read(CONFIG).replace("null", r#""q""#)).run(&[]);
    assert_eq!(project.read_result("cosines.scores"), expected);

    let pooling = r#"{"pooling_mode_mean_tokens": true, "include_prompt": false}"#;
    project.write("encoder/1_Pooling/config.json", pooling);
    project.try_run(&[]).assert_exit_code(2).assert_stderr_contains(&["`include_prompt: false`"]);
}

#[test]
fn a_killed_run_resumes_at_its_last_shard_with_the_same_bytes() {
    let generate_lines = |step: usize| {
        (0..30_000)
            .map(|line| format!("{:x} and some more words\n", line * step % 20_011))
            .collect::<String>()
    };
    let project = create_project(&generate_lines(3), &generate_lines(7));
    let mut run = project.start_run(&["--threads", "1"]);
    run.wait_until("a shard is saved", || project.has_saved_shard());
    run.stop(Signal::SIGKILL);
    project.run(&[]).assert_stderr_contains(&["resumed at"]);
    let resumed = project.read_result("cosines.scores");
    project.run(&["--force", "cosines"]);
    assert!(resumed == project.read_result("cosines.scores"));
}

#[test]
#[ignore = "downloads two encoders, and needs sentence-transformers in TORNA_TEST_PYTHON"]
fn real_encoders_agree_with_sentence_transformers() {
    let long = "El río baja crecido después de tres días de lluvia en la montaña. ".repeat(30);
    let pairs = [
        ("El gato duerme al sol.", "O gato duerme a lo sol."),
        ("El gato duerme al sol.", "The committee meets on Thursday."),
        ("¿Desea guardar «%s» antes de salir?", "¿Quies guardar «%s» enantes de colar?"),
        ("  ESPACIOS   y MAYÚSCULAS ", "espacis e majuscules"),
        ("图书馆九点开门。", "La biblioteca abre a las 9:00 🙂"),
        ("", "en·hèr"),
        (&long, "Lo río baixa creixiu."),
    ];
    let (source, target): (String, String) =
        pairs.iter().map(|(source, target)| (format!("{source}\n"), format!("{target}\n"))).unzip();
    let project = create_project(&source, &target);
    let models = [
        "sentence-transformers/LaBSE",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "./xlm-r",
    ];
    let mut peer = Command::new(get_required_path("TORNA_TEST_PYTHON"));
    peer.arg(get_repository_root().join("tests/peers/cosines.py"))
        .args(["source.txt", "target.txt"])
        .args(models)
        .current_dir(project.path(""));
    let expected_lines = RunningProcess::new(peer).wait().assert_exit_code(0).stdout;
    for (name, line) in itertools::zip_eq(models, expected_lines.lines()) {
        project.run(&["--set", &format!("model={name}")]);
        let actual = parse_numbers(&project.read("results/experiment/cosines/scores"));
        let expected = parse_numbers(&line.replace(' ', "\n"));
        assert_eq!(actual.len(), expected.len());
        assert!(
            actual.iter().zip(&expected).all(|(actual, expected)| (actual - expected).abs() < 0.01),
            "{name}: {actual:?}, not {expected:?}"
        );
    }
}
