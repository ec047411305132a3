//! Counts the rows that a stage kept and that each of its rules dropped.
//! The counts become metrics, and a sample of the dropped rows a detail for the report.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::Context;
use crate::random::hash_index;

/// The name of the detail that holds a stage's list of [`RuleStats`].
pub const DROPPED_DETAIL: &str = "dropped";
const SAMPLES_PER_RULE: usize = 8;
const MAX_SAMPLE_CHARS: usize = 300;

pub struct FilterStats {
    kept_count: u64,
    rules: Vec<RuleStats>,
}

/// How many rows one rule dropped, with a sample of them.
#[derive(Serialize, Deserialize)]
pub struct RuleStats {
    pub rule: String,
    pub count: u64,
    pub samples: Vec<DroppedRow>,
}

#[derive(Serialize, Deserialize)]
pub struct DroppedRow {
    #[serde(rename = "line")]
    pub line_number: usize,
    pub sides: Vec<String>,
}

impl FilterStats {
    pub fn new(rules: &[&'static str]) -> Self {
        let create_stats =
            |&rule: &&str| RuleStats { rule: rule.into(), count: 0, samples: Vec::new() };
        Self { kept_count: 0, rules: rules.iter().map(create_stats).collect() }
    }

    pub fn record_kept(&mut self) {
        self.kept_count += 1;
    }

    /// Returns the index of `rule` among the stage's rules.
    pub fn record_dropped<'a>(
        &mut self,
        rule: &str,
        line_number: usize,
        sides: impl Iterator<Item = &'a str>,
    ) -> usize {
        let rule_index = self.rules.iter().position(|stats| stats.rule == rule);
        let rule_index = rule_index.expect("a stage lists all its rules");
        let stats = &mut self.rules[rule_index];
        stats.count += 1;
        // Reservoir sampling, so that the samples come from all over the corpus.
        let index = (hash_index(0, stats.count as usize) % stats.count) as usize;
        if index < SAMPLES_PER_RULE {
            if stats.samples.len() == SAMPLES_PER_RULE {
                stats.samples.remove(index);
            }
            let sides = sides.map(truncate_line).collect();
            stats.samples.push(DroppedRow { line_number, sides });
        }
        rule_index
    }

    /// Records the counts as metrics, and the samples as the detail [`DROPPED_DETAIL`].
    pub fn report(&self, cx: &Context) -> Result<()> {
        let dropped_count = self.count_dropped();
        cx.record_metric("read", self.kept_count + dropped_count);
        cx.record_metric("kept", self.kept_count);
        cx.record_metric("dropped", dropped_count);
        // A run's log shows only the first few metrics.
        for stats in self.sort_rules_by_count() {
            cx.record_metric(&format!("dropped_{}", stats.rule), stats.count);
        }
        cx.record_detail(DROPPED_DETAIL, &self.rules)
    }

    /// As [`report`](Self::report), but fails if the rules dropped every row.
    pub fn report_nonempty(self, cx: &Context) -> Result<()> {
        self.report(cx)?;
        if self.kept_count > 0 || self.count_dropped() == 0 {
            return Ok(());
        }
        let causes: Vec<_> = self
            .sort_rules_by_count()
            .take_while(|stats| stats.count > 0)
            .map(|stats| format!("the rule `{}` dropped {}", stats.rule, stats.count))
            .collect();
        bail!(
            "nothing is left of the {} lines: {}. Loosen the rule, or check the stage's input",
            self.count_dropped(),
            causes.join(", ")
        )
    }

    fn sort_rules_by_count(&self) -> impl Iterator<Item = &RuleStats> {
        let mut rules: Vec<_> = self.rules.iter().collect();
        rules.sort_by_key(|stats| Reverse(stats.count));
        rules.into_iter()
    }

    pub fn count_dropped_by(&self, rule: &str) -> u64 {
        self.rules.iter().filter(|stats| stats.rule == rule).map(|stats| stats.count).sum()
    }

    fn count_dropped(&self) -> u64 {
        self.rules.iter().map(|stats| stats.count).sum()
    }
}

/// `line`, cut to the length of a sample in the report.
pub fn truncate_line(line: &str) -> String {
    match line.char_indices().nth(MAX_SAMPLE_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.into(),
    }
}
