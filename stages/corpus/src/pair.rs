//! The `pair` stage: makes a parallel corpus of two aligned texts.
//! Alignment is checked from the graph where that is possible, and always by count.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::rows::{self, RowStream};
use torna_stage::{
    AlignedInput, Context, Input, OutputSchema, RowLineage, RowMapping, Stage, ValidationError,
    artifact::Text,
};

/// Make a parallel corpus of two aligned texts.
///
/// A back-translation and the text that it came from are such a pair.
#[derive(Deserialize, JsonSchema)]
pub struct Pair {
    /// The source side.
    source: Input<Text>,
    /// The target side, with one line for each line of `source`.
    target: Input<Text>,
}

impl Stage for Pair {
    const KIND: &str = "pair";
    const VERSION: u32 = 1;

    fn get_output_schema(&self) -> OutputSchema {
        let schema = OutputSchema::parallel()
            .add_tags(0, &self.source.get_schema().tags)
            .add_tags(1, &self.target.get_schema().tags);
        let schema = match self.source.get_schema().rows {
            RowLineage::Unknown => schema.with_rows_of(&self.target),
            _ => schema.with_rows_of(&self.source),
        };
        let sides = [(&self.source, 0), (&self.target, 1)]
            .map(|(input, side)| AlignedInput { name: input.get_name().into(), side: Some(side) });
        schema.with_row_mapping(RowMapping::Aligned(sides.into()))
    }

    fn validate(&self) -> Result<(), ValidationError> {
        ValidationError::check_aligned("target", &self.source, &self.target)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let mut readers = rows::open_readers(&self.source)?;
        readers.extend(rows::open_readers(&self.target)?);
        let mut writers = rows::create_writers(cx, "")?;
        RowStream::new(cx, readers, cx.start_progress(0, "bytes")).copy_to(&mut writers)?;
        cx.record_metric("kept", rows::finish_writers(writers)?);
        Ok(())
    }
}
