//! The `replace` stage: rewrites one side of a corpus by regular expressions, keeping every row.

use std::{borrow::Cow, sync::LazyLock};

use anyhow::Result;
use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::rows::{self, Row, RowStream, Side};
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, Stage, ValidationError, artifact::Corpus,
};
use torna_text::{normalize::to_nfc, split_tag};

use crate::tags::prepend_tag;

/// Rewrite lines by regular expressions, for one convention of spelling or punctuation.
///
/// Each rule rewrites every match in what the rules before it left. Composed and decomposed accents
/// count as equal, and a line that changes is written composed. Rows stay aligned, and a tag
/// that `concat` wrote is left as it is.
#[derive(Deserialize, JsonSchema)]
pub struct Replace {
    /// A text or a parallel corpus.
    input: Input<Corpus>,
    /// The rules, in order.
    rules: Vec<Rule>,
    /// The side of a parallel corpus to rewrite.
    #[serde(default = "Side::target")]
    side: Side,
}

#[derive(Deserialize, JsonSchema)]
struct Rule {
    /// A regular expression, in the syntax of Rust's `regex`: Python's, without look-around. Put it in single quotes.
    find: String,
    /// The replacement. `\1` to `\9` stand for its groups, `\\` for a backslash, and all else for itself.
    with: String,
}

/// A rule with its replacement in the library's syntax.
struct CompiledRule(Regex, String);

impl Rule {
    fn compile(&self) -> Result<CompiledRule, String> {
        static ESCAPE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\\([1-9])|\\\\|\$").expect("the pattern is valid"));
        let find = Regex::new(&to_nfc(&self.find))
            .map_err(|error| format!("`{}` is not a regular expression: {error}", self.find))?;
        if self.with.contains(['\n', '\r', '\0']) {
            return Err(format!("the replacement of `{}` would break the line", self.find));
        }
        let mut last_group = 0;
        let with = to_nfc(&self.with);
        let with = ESCAPE.replace_all(&with, |escape: &Captures| match escape.get(1) {
            Some(digit) => {
                last_group = last_group.max(digit.as_str().parse().expect("it is a digit"));
                format!("${{{}}}", digit.as_str())
            }
            None if &escape[0] == "$" => "$$".into(),
            None => r"\".into(),
        });
        if last_group >= find.captures_len() {
            return Err(format!("`{}` has no group {last_group} for `{}`", self.find, self.with));
        }
        Ok(CompiledRule(find, with.into_owned()))
    }
}

impl Stage for Replace {
    const KIND: &str = "replace";
    const VERSION: u32 = 1;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_rows_of(&self.input)
    }

    fn validate(&self) -> Result<(), ValidationError> {
        self.compile_rules().map(drop)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let rules = self.compile_rules()?;
        let mut writers = rows::create_writers(cx, "")?;
        let side_index = if self.side == Side::Source { 0 } else { writers.len() - 1 };
        let tags = self.input.get_side_tags()[side_index];
        let mut changed_count = 0u64;
        RowStream::open(cx, &self.input)?.for_each_batch(|batch| {
            let rewritten = rows::measure_rows(batch, |row| {
                let (tag, text) = split_tag(self.side.of(row), tags);
                let text = rewrite_text(text, &rules)?;
                Some(if tag.is_empty() { text } else { prepend_tag(tag, &text).into_owned() })
            });
            let rows = batch.iter().flat_map(|sides| Row::iterate(sides));
            for (row, rewritten) in rows.zip(rewritten.into_iter().flatten()) {
                changed_count += u64::from(rewritten.is_some());
                for (index, (writer, line)) in writers.iter_mut().zip(row.lines()).enumerate() {
                    writer.write_line(
                        rewritten.as_deref().filter(|_| index == side_index).unwrap_or(line),
                    )?;
                }
            }
            Ok(())
        })?;
        cx.record_metric("changed", changed_count);
        cx.record_metric("kept", rows::finish_writers(writers)?);
        Ok(())
    }
}

impl Replace {
    fn compile_rules(&self) -> Result<Vec<CompiledRule>, ValidationError> {
        let compile = |(index, rule): (usize, &Rule)| {
            rule.compile()
                .map_err(|message| ValidationError::new(format!("rules.{index}"), message))
        };
        self.rules.iter().enumerate().map(compile).collect()
    }
}

/// The result of applying `rules` to `text`, if it differs.
fn rewrite_text(text: &str, rules: &[CompiledRule]) -> Option<String> {
    let original = to_nfc(text);
    let mut line = Cow::Borrowed(&*original);
    for CompiledRule(find, with) in rules {
        if let Cow::Owned(rewritten) = find.replace_all(&line, with) {
            line = Cow::Owned(rewritten);
        }
    }
    (line != original).then(|| line.into_owned())
}
