//! A project whose stage `raw` reads a parallel corpus that the test gives as pairs.

use std::ops::Deref;

use serde_json::Value;

use crate::project::Project;

pub type Pair = (String, String);

pub struct CorpusProject(Project);

impl Deref for CorpusProject {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl CorpusProject {
    pub fn new(pairs: &[(impl AsRef<str>, impl AsRef<str>)], stages: &[&str]) -> Self {
        let raw = "stages:\n  raw: {kind: read, source: raw.src, target: raw.tgt}";
        let project = Self(Project::with_spec(&[&[raw], stages].concat().join("\n  ")));
        project.write_pairs(pairs);
        project
    }

    /// Replaces the files that `raw` reads.
    pub fn write_pairs(&self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> &Project {
        let (sources, targets): (String, String) = pairs
            .iter()
            .map(|(source, target)| {
                (format!("{}\n", source.as_ref()), format!("{}\n", target.as_ref()))
            })
            .unzip();
        self.write("raw.src", sources).write("raw.tgt", targets)
    }

    pub fn read_lines(&self, reference: &str) -> Vec<String> {
        self.read_result(reference).split_terminator('\n').map(String::from).collect()
    }

    pub fn read_pairs(&self, reference: &str) -> Vec<Pair> {
        let directory = self.get_result_path(reference);
        let [sources, targets] = ["source", "target"].map(|side| self.read(directory.join(side)));
        let pairs =
            itertools::zip_eq(sources.split_terminator('\n'), targets.split_terminator('\n'));
        pairs.map(|(source, target)| (source.into(), target.into())).collect()
    }

    #[track_caller]
    pub fn assert_pairs(&self, reference: &str, expected: &[(&str, &str)]) {
        let pairs = self.read_pairs(reference);
        let pairs: Vec<_> =
            pairs.iter().map(|(source, target)| (source.as_str(), target.as_str())).collect();
        assert_eq!(pairs, expected, "{reference}");
    }

    /// Runs the spec, checks the pairs of the stage `out`, and returns its metrics.
    #[track_caller]
    pub fn assert_output(&self, expected: &[(&str, &str)]) -> Value {
        let metrics = self.run(&[]).stage("out")["metrics"].clone();
        self.assert_pairs("out", expected);
        metrics
    }
}

pub fn make_numbered_pairs(count: usize) -> Vec<Pair> {
    (0..count).map(|index| (format!("s{index}"), format!("t{index}"))).collect()
}
