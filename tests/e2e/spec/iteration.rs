//! Stages that read each other in a cycle, whose instances don't: rounds as a grid axis.

use crate::project::{Project, SPEC};

/// Each stage wraps its input in its own name, so a result spells out its ancestry.
const ROUNDS: &str = r#"
grid:
  round:
    first: {teacher: baseline.out}
    second: {teacher: student.out@round=first}
    third: {teacher: student.out@round=second}
  seed: [1, 2]
stages:
  baseline: {kind: command, outputs: [out], run: 'echo base > "$out"'}
  synthetic: {kind: command, inputs: {model: "${round.teacher}"}, outputs: [out], run: 'echo "bt($(cat "$model"))" > "$out"'}
  student: {kind: command, inputs: {data: synthetic.out}, env: {seed: "${seed}"}, outputs: [out], run: 'echo "train$seed($(cat "$data"))" > "$out"'}
"#;

#[test]
fn each_round_reads_the_one_before() {
    let project = Project::with_spec(ROUNDS);
    // The first round's `synthetic` is the same for both seeds.
    assert_eq!(project.run(&[]).list_executed_ids().len(), 12);
    assert_eq!(
        project.read_result("student.out@round=third@seed=2"),
        "train2(bt(train2(bt(train2(bt(base))))))\n"
    );
    project.torna(&["report", SPEC]).assert_exit_code(0);

    project.edit("  seed:", "    fourth: {teacher: student.out@round=third@seed=1}\n  seed:");
    assert_eq!(
        project.run(&["student@seed=2"]).list_executed_ids(),
        ["student@round=fourth@seed=2", "synthetic@round=fourth@seed=2"]
    );
}

#[test]
fn one_at_a_time_adds_the_earlier_rounds_that_a_pin_needs() {
    let project =
        Project::with_spec(&format!("grid_mode: one_at_a_time{}", ROUNDS.replace("seed", "size")));
    project.run(&["student@round=third@size=2"]);
    assert_eq!(
        project.read_result("student.out@round=third@size=2"),
        "train2(bt(train2(bt(train2(bt(base))))))\n"
    );
}

#[test]
fn a_cycle_between_instances_is_rejected_with_their_ids() {
    Project::with_spec(ROUNDS).edit("student.out@round=first", "student.out@round=third").assert_spec_rejected(
        &[],
        &["cycle: student@round=second@seed=1 -> synthetic@round=second@seed=1 -> student@round=third@seed=1 ->", "--> experiment.yaml:5"],
    );
    Project::with_spec(ROUNDS)
        .edit("student.out@round=second", "student.out")
        .assert_spec_rejected(
            &[],
            &["synthetic@round=third@seed=1 -> student@round=third@seed=1", "pin the reference"],
        );
}
