//! The `vocab` stage: learns one subword vocabulary from all its inputs, with `torna-tokenizer`.

use anyhow::{Result, ensure};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::artifact::Corpus;
use torna_stage::parameters::default_usize;
use torna_stage::{Context, ExternalDependencies, Input, InputSet, OutputSchema, Stage, Type};
use torna_text::{Reader, split_tag};
use torna_tokenizer::MIN_SIZE;

/// Learn one SentencePiece-style BPE vocabulary from all the inputs.
///
/// Rare and unseen characters are spelt in bytes, so no text is ever unknown. Numbers are split into digits, and each
/// tag from `concat` is one reserved symbol. Text is normalised to NFC, unless that would respell the inputs, as it
/// does Hindi. The result is a directory with a standard `tokenizer.json`.
#[derive(Deserialize, JsonSchema)]
pub struct Vocab {
    /// The texts and parallel corpora to learn from. Their order doesn't matter.
    inputs: InputSet<Corpus>,
    /// The number of pieces, of which 260 are the special tokens and the bytes. Too little text gives fewer.
    #[serde(default = "default_usize::<8000>")]
    #[schemars(range(min = MIN_SIZE, max = 1_000_000))]
    size: usize,
}

impl Vocab {
    /// The tags of all inputs, sorted, since the inputs' order is in no key.
    fn list_tags(&self) -> Vec<String> {
        let tags = self.inputs.iter().flat_map(Input::get_side_tags).flatten();
        tags.sorted().dedup().cloned().collect()
    }
}

impl Stage for Vocab {
    const KIND: &str = "vocab";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::directory(Type::Vocab)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        let tags = self.list_tags();
        if !tags.is_empty() {
            dependencies.add_value("inputs.tags", serde_json::to_string(&tags)?);
        }
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let (tags, mut line_count) = (self.list_tags(), 0u64);
        let paths = self.inputs.iter().flat_map(Input::get_side_paths);
        let lines = paths.map(|path| Reader::open(path).map(Reader::lines)).flatten_ok();
        let texts = lines.map(|line| -> Result<String> {
            cx.check_stop()?;
            line_count += 1;
            let mut line = line??;
            line.drain(..split_tag(&line, &tags).0.len());
            Ok(line)
        });
        let piece_count = self.size.saturating_sub(tags.len()).max(MIN_SIZE);
        let vocab = texts
            .process_results(|texts| torna_tokenizer::Vocab::train(texts, piece_count))??
            .add_tags(&tags)?;
        ensure!(line_count > 0, "its inputs have no lines; look at what the stages before it kept");
        if vocab.len() < self.size {
            cx.log_notice(format_args!(
                "the text has repeats for only {} of the {} pieces asked for",
                vocab.len(),
                self.size
            ));
        }
        if vocab.preserves_spelling() {
            cx.log("NFC would respell the inputs, so this vocabulary does not normalise text");
        }
        cx.record_metric("size", vocab.len());
        vocab.save(cx.get_output_path())
    }
}
