//! The `opus` stage: a corpus from OPUS, by its name, version and languages.
//! OPUS serves a pair as `OPUS-NAME/VERSION/moses/A-B.txt.zip`, with the codes in sorted order.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::{Context, OutputSchema, Stage, ValidationError};
use torna_text::Reader;

use crate::download::{fetch::FetchOptions, unpack};
use torna_stage::rows::{self, RowStream};

/// Download a corpus from OPUS.
///
/// Two languages give a parallel corpus, and one gives a text. Names, releases and codes are listed
/// at opus.nlpl.eu.
#[derive(Deserialize, JsonSchema)]
pub struct Opus {
    /// The corpus's name as OPUS spells it, such as `wikimedia` or `WikiMatrix`.
    corpus: String,
    /// Its release, such as `v20230407`.
    version: String,
    /// OPUS's codes for the source and the target, such as `[es, an]`, or for one language.
    #[schemars(length(min = 1, max = 2))]
    languages: Vec<String>,
    /// Where OPUS's files are served, or a mirror with the same layout.
    #[serde(default = "get_default_url")]
    url: String,
    #[serde(flatten)]
    fetch: FetchOptions,
}

fn get_default_url() -> String {
    "https://object.pouta.csc.fi".into()
}

impl Stage for Opus {
    const KIND: &str = "opus";
    const VERSION: u32 = 1;

    fn get_output_schema(&self) -> OutputSchema {
        if self.languages.len() == 1 { OutputSchema::text() } else { OutputSchema::parallel() }
    }

    fn validate(&self) -> Result<(), ValidationError> {
        if matches!(self.languages.as_slice(), [source, target] if source == target) {
            return Err(ValidationError::new("languages", "the two languages are the same"));
        }
        self.fetch.validate(&self.url)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let release =
            format!("{}/OPUS-{}/{}", self.url.trim_end_matches('/'), self.corpus, self.version);
        let readers = match self.languages.as_slice() {
            [language] => {
                let url = format!("{release}/mono/{language}.txt.gz");
                vec![Reader::open(self.fetch.download_file(cx, &url)?)?.named(url)]
            }
            _ => self.open_pair(cx, &release)?,
        };
        let mut writers = rows::create_writers(cx, "")?;
        RowStream::new(cx, readers, cx.start_progress(0, "bytes")).copy_to(&mut writers)?;
        cx.record_metric("kept", rows::finish_writers(writers)?);
        Ok(())
    }
}

impl Opus {
    fn open_pair(&self, cx: &Context, release: &str) -> Result<Vec<Reader>> {
        let mut sorted = self.languages.clone();
        sorted.sort();
        let pair = sorted.join("-");
        let url = format!("{release}/moses/{pair}.txt.zip");
        let archive = self.fetch.download_file(cx, &url)?;
        let directory = cx.get_work_directory()?.join("unpacked");
        unpack::extract_zip(cx, &archive, None, &directory)
            .with_context(|| format!("cannot unpack {url}"))?;
        let open = |language| {
            // A renamed corpus keeps its old name inside the archive, so only the suffix is reliable.
            let suffix = format!(".{pair}.{language}");
            let file = find_file_by_suffix(&directory, &suffix)
                .with_context(|| format!("{url} has no file `*{suffix}`"))?;
            Ok(Reader::open(file)?.named(format!("`*{suffix}` in {url}")))
        };
        self.languages.iter().map(open).collect()
    }
}

fn find_file_by_suffix(directory: &Path, suffix: &str) -> Option<PathBuf> {
    let files = directory.read_dir().ok()?.flatten().map(|file| file.path());
    files.filter(|file| file.to_string_lossy().ends_with(suffix)).min()
}
