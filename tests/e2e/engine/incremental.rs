//! Random edits to random graphs: what an incremental run gives always equals a cold run's results.
//! `plan` must also have said, before each run, exactly what could run.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::project::{Project, SPEC};

/// A stage, as small numbers that [`Model::format_spec`] turns into a kind, inputs among the stages before it, and a parameter.
type Stage = [usize; 4];

#[derive(Clone, Debug)]
struct Model {
    stages: Vec<Stage>,
    files: [usize; 2],
    axis: Vec<usize>,
    prefix: usize,
}

#[derive(Clone, Debug)]
enum Edit {
    Field { stage: usize, field: usize, value: usize },
    Add(Stage),
    RemoveLast,
    File { file: usize, content: usize },
    Axis(Vec<usize>),
    RenameAll(usize),
    CollectGarbage,
}

impl Model {
    fn apply(&mut self, edit: &Edit, project: &Project) {
        let count = self.stages.len();
        match edit {
            Edit::Field { stage, field, value } => self.stages[stage % count][*field] = *value,
            Edit::Add(stage) => self.stages.push(*stage),
            Edit::RemoveLast => self.stages.truncate((count - 1).max(1)),
            Edit::File { file, content } => self.files[*file] = *content,
            Edit::Axis(values) => self.axis.clone_from(values),
            Edit::RenameAll(prefix) => self.prefix = *prefix,
            Edit::CollectGarbage => {
                _ = project.torna(&["cache", "gc", "--max-size", "0"]).assert_exit_code(0)
            }
        }
    }

    fn format_spec(&self) -> String {
        let name = |index: usize| format!("p{}s{index}", self.prefix);
        let mut lines = vec![
            format!("{}: {{kind: read, text: 0.txt}}", name(0)),
            format!("{}: {{kind: read, text: 1.txt}}", name(1)),
            format!("{}: {{kind: select, input: {}, at_most: '${{n}}'}}", name(2), name(0)),
        ];
        for &[kind, first, second, value] in &self.stages {
            let (a, b) = (name(first % lines.len()), name(second % lines.len()));
            let fields = match kind % 6 {
                0 => format!("kind: dedup, input: {a}"),
                1 => format!(
                    "kind: select, input: {a}, at_most: {}, pick: random, seed: {second}",
                    value + 1
                ),
                2 => format!("kind: concat, inputs: [{a}, {b}]"),
                3 => format!("kind: concat, inputs: [{}@n=*, {a}]", name(2)),
                4 => format!("kind: select, input: {a}, at_most: '${{n}}', pick: longest"),
                _ => {
                    let script = r#"cat "$a" "$b" | sort | sed "s/^/$v/" > "$out""#;
                    lines.push(format!("{}: {{kind: dedup, input: {0}-script}}\n  {0}-script: {{kind: command, inputs: {{a: {a}, b: {b}}}, env: {{v: {value}}}, outputs: [out], run: '{script}'}}", name(lines.len())));
                    continue;
                }
            };
            lines.push(format!("{}: {{{fields}}}", name(lines.len())));
        }
        format!("grid: {{n: {:?}}}\nstages:\n  {}\n", self.axis, lines.join("\n  "))
    }

    /// Files of one size, so that only their content and change time tell them apart.
    fn write(&self, project: &Project) {
        project.write(SPEC, self.format_spec());
        for (file, content) in self.files.iter().enumerate() {
            project.write(
                &format!("{file}.txt"),
                (1..7)
                    .map(|line| format!("w{}{}\n", line * content % 5, " x".repeat(line % 3)))
                    .join(""),
            );
        }
    }
}

fn generate_stage() -> impl Strategy<Value = Stage> {
    [0..6usize, 0..12, 0..12, 0..4]
}

fn generate_edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        4 => (0..8usize, 0..4usize, 0..6usize).prop_map(|(stage, field, value)| Edit::Field { stage, field, value }),
        1 => generate_stage().prop_map(Edit::Add),
        1 => Just(Edit::RemoveLast),
        2 => (0..2usize, 0..4usize).prop_map(|(file, content)| Edit::File { file, content }),
        2 => proptest::sample::subsequence(vec![1, 2, 3, 9], 1..=3).prop_shuffle().prop_map(Edit::Axis),
        1 => (0..3usize).prop_map(Edit::RenameAll),
        1 => Just(Edit::CollectGarbage),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(4), failure_persistence: None, max_shrink_iters: 40, ..Default::default() })]

    #[test]
    fn an_incremental_run_equals_a_cold_one(stages in prop::collection::vec(generate_stage(), 2..7), edits in prop::collection::vec(generate_edit(), 6)) {
        let (mut model, project) = (Model { stages, files: [1, 2], axis: vec![1, 2], prefix: 0 }, Project::new());
        model.write(&project);
        project.run(&[]);
        for edit in &edits {
            model.apply(edit, &project);
            model.write(&project);
            let (planned, ran) = (project.plan(&[]), project.run(&[]).list_executed_ids());
            prop_assert!(planned.list_ids("cached").iter().all(|id| !ran.contains(id)));
            prop_assert_eq!(planned.list_ids("will_run").is_empty(), ran.is_empty());
            prop_assert!(ran.is_empty() || !matches!(edit, Edit::RenameAll(_) | Edit::CollectGarbage));
            let cold = Project::new();
            model.write(&cold);
            cold.run(&[]);
            prop_assert_eq!(project.read_linked_results(), cold.read_linked_results());
        }
    }
}
