//! The `concat` stage: concatenates corpora, each with a weight and a tag.
//! A weight repeats a corpus; its fractional part takes evenly spaced rows, so nothing is random.

use anyhow::Result;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};
use torna_stage::lineage::{Channel, LineageWriter};
use torna_stage::rows::{self, RowStream};
use torna_stage::{
    Context, Input, OutputSchema, PerInputField, Stage, ValidationError, artifact::Corpus,
};
use torna_text::{Writer, count_lines};

/// Put corpora one after another, with weights and tags.
///
/// `weights` and `tags` give a value for every input, as a mapping or a list. A mapping's keys are axis
/// values, as in `inputs: clean@lang=*` with `tags: {arg: <arg>, oci: <oci>}`; a key may also be a
/// stage's name, or an id such as `clean@lang=arg@domain=news`. A list follows the order in which the
/// spec gives the inputs and the axis values, even if `--set` reorders or removes some.
#[derive(Deserialize, JsonSchema)]
pub struct Concat {
    /// All texts, or all parallel corpora.
    #[schemars(length(min = 1))]
    inputs: Vec<Input<Corpus>>,
    /// How many times to write each input, 1 by default: 3 repeats it, 0.5 takes every second line, 0 leaves it out.
    #[serde(default)]
    #[schemars(schema_with = "create_weights_schema")]
    weights: Vec<f64>,
    /// Balances inputs of different sizes, as in multilingual training. An input's share of the result is
    /// proportional to its lines to the power of 1/`temperature`, times its weight. Smaller inputs are repeated, and the largest is not cut.
    #[schemars(range(min = 1))]
    temperature: Option<f64>,
    /// For each input, a word such as `<bt>` to put before its source lines, or `""` for none.
    #[serde(default)]
    #[schemars(schema_with = "create_tags_schema")]
    tags: Vec<String>,
}

fn create_weights_schema(_: &mut SchemaGenerator) -> Schema {
    PerInputField::create_schema(&json_schema!({"type": "number", "minimum": 0, "maximum": 10_000}))
}

fn create_tags_schema(_: &mut SchemaGenerator) -> Schema {
    PerInputField::create_schema(&json_schema!({"type": "string"}))
}

impl Stage for Concat {
    const KIND: &str = "concat";
    const VERSION: u32 = 1;
    const PER_INPUT_FIELDS: &[PerInputField] = &[
        PerInputField { values: "weights", inputs: "inputs" },
        PerInputField { values: "tags", inputs: "inputs" },
    ];

    fn get_output_schema(&self) -> OutputSchema {
        let is_parallel = self.inputs.first().is_some_and(Input::is_parallel);
        let schema = if is_parallel { OutputSchema::parallel() } else { OutputSchema::text() };
        let mut schema = match self.inputs.as_slice() {
            // Tagging a test set leaves it aligned with its references.
            [only] if self.get_weight(0) == 1.0 => schema.with_rows_of(only),
            _ => schema.with_recorded_rows(),
        };
        for (index, input) in self.inputs.iter().enumerate() {
            if self.get_weight(index) > 0.0 {
                schema = schema.add_tags(0, self.get_tag(index).cloned().as_slice());
                for (side_index, tags) in input.get_side_tags().into_iter().enumerate() {
                    schema = schema.add_tags(side_index, tags);
                }
            }
        }
        schema
    }

    fn validate(&self) -> Result<(), ValidationError> {
        for (field, count) in [("weights", self.weights.len()), ("tags", self.tags.len())] {
            if count != 0 && count != self.inputs.len() {
                let message =
                    format!("there are {} inputs, but `{field}` lists {count}", self.inputs.len());
                return Err(ValidationError::new(field, message).with_help(
                    "give one for each input in the same order, or a mapping by axis value",
                ));
            }
        }
        let is_invalid = |tag: &&String| {
            tag.contains(['\n', '\r']) || (!tag.is_empty() && tag.trim().is_empty())
        };
        if let Some(tag) = self.tags.iter().find(is_invalid) {
            let message = format!("the tag {tag:?} has a line break, or only white space");
            return Err(ValidationError::new("tags", message)
                .with_help("use a word such as `<bt>`, or `\"\"` for no tag"));
        }
        let find_input =
            |is_parallel| self.inputs.iter().find(|input| input.is_parallel() == is_parallel);
        if let Some((corpus, text)) = find_input(true).zip(find_input(false)) {
            let (corpus, text) = (corpus.get_name(), text.get_name());
            return Err(ValidationError::new(
                "inputs",
                format!("`{corpus}` is a parallel corpus, but `{text}` is a text"),
            )
            .with_help(
                "take one side with `.source` or `.target`, or join two texts with a `pair` stage",
            ));
        }
        Ok(())
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, Value)> {
        let input_count = self.inputs.len();
        vec![("weights", json!(vec![1; input_count])), ("tags", json!(vec![""; input_count]))]
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let mut writers = rows::create_writers(cx, "")?;
        let mut lineage = LineageWriter::create(cx)?;
        let weights = self.compute_balanced_weights()?;
        for (index, (input, mut weight)) in self.inputs.iter().zip(weights).enumerate() {
            let channel = lineage.add_channel(Channel::from_input("inputs", index));
            while weight > 0.0 {
                let rows = RowStream::open(cx, input)?;
                let record_rows = |output_start, input_start, length| {
                    lineage.record_rows(channel, output_start, input_start, length)
                };
                append_rows(rows, weight.min(1.0), self.get_tag(index), &mut writers, record_rows)?;
                weight -= 1.0;
            }
        }
        cx.record_metric("kept", rows::finish_writers(writers)?);
        lineage.finish(cx)
    }
}

impl Concat {
    fn get_weight(&self, input_index: usize) -> f64 {
        self.weights.get(input_index).copied().unwrap_or(1.0)
    }

    fn compute_balanced_weights(&self) -> Result<Vec<f64>> {
        let weights = (0..self.inputs.len()).map(|index| self.get_weight(index));
        let Some(temperature) = self.temperature else {
            return Ok(weights.collect());
        };
        let mut row_counts = Vec::new();
        for (input, weight) in self.inputs.iter().zip(weights.clone()) {
            let row_count = if weight > 0.0 { count_lines(&input.get_side_paths()[0])? } else { 0 };
            row_counts.push(row_count as f64);
        }
        let max_row_count = row_counts.iter().copied().fold(0.0, f64::max);
        let balance = |(weight, row_count): (f64, f64)| match row_count {
            0.0 => 0.0,
            _ => weight * (max_row_count / row_count).powf(1.0 - 1.0 / temperature),
        };
        Ok(weights.zip(row_counts).map(balance).collect())
    }

    fn get_tag(&self, input_index: usize) -> Option<&String> {
        self.tags.get(input_index).filter(|tag| !tag.is_empty())
    }
}

/// Writes an evenly spaced `fraction` of `rows`, with `tag` before the first side.
/// `record_rows` receives the output index, input index and length of each run of rows.
fn append_rows(
    rows: RowStream,
    fraction: f64,
    tag: Option<&String>,
    writers: &mut [Writer],
    mut record_rows: impl FnMut(u64, u64, u64) -> Result<()> + Send,
) -> Result<()> {
    if fraction == 1.0 && tag.is_none() {
        let output_start = writers[0].get_line_count();
        rows.copy_to(writers)?;
        return record_rows(output_start, 0, writers[0].get_line_count() - output_start);
    }
    let count_selected = |row_count: usize| (row_count as f64 * fraction).round();
    rows.for_each_row(|row| {
        if count_selected(row.get_index() + 1) == count_selected(row.get_index()) {
            return Ok(());
        }
        record_rows(writers[0].get_line_count(), row.get_index() as u64, 1)?;
        for (side_index, (writer, line)) in writers.iter_mut().zip(row.lines()).enumerate() {
            match tag {
                Some(tag) if side_index == 0 => writer.write_line(&format!("{tag} {line}"))?,
                _ => writer.write_line(line)?,
            }
        }
        Ok(())
    })
}
