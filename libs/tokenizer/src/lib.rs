//! Subword vocabularies: those that torna learns, and those of published models, behind one type.

mod learned;
mod normalization;
mod published;
mod trainer;
mod word_counts;

use std::ops::Range;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};
use learned::LearnedVocab;
pub use learned::{BOS, EOS, FILE_NAME, MIN_SIZE, PAD, UNK};
pub use normalization::split_normalization_segments;
pub use published::{Languages, PUBLISHED_FILE_NAMES, PublishedVocab};
use rayon::prelude::*;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Target,
}

pub struct Vocab(Backend);

enum Backend {
    Learned(Box<LearnedVocab>),
    /// With its tags.
    Published(Box<PublishedVocab>, Vec<String>),
}

impl Vocab {
    /// Learns a vocabulary of at most `size` pieces, in which no text is unknown.
    pub fn train(lines: impl IntoIterator<Item = impl AsRef<str>>, size: usize) -> Result<Self> {
        Ok(Self(Backend::Learned(LearnedVocab::train(lines, size)?.into())))
    }

    /// Reads the tokeniser of a `transformers` model directory.
    pub fn import_published(directory: &Path) -> Result<Self> {
        let vocab = PublishedVocab::new(published::read_published_files(directory)?)?;
        Ok(Self(Backend::Published(vocab.into(), Vec::new())))
    }

    /// Reads the vocabulary of a `vocab` result or a model directory.
    pub fn load(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        let is_published = directory.join(published::SETTINGS_FILE).exists();
        let path = directory.join(if is_published { published::SETTINGS_FILE } else { FILE_NAME });
        let load_backend = || {
            anyhow::Ok(if is_published {
                let (vocab, tags) = PublishedVocab::load(directory)?;
                Backend::Published(vocab.into(), tags)
            } else {
                Backend::Learned(LearnedVocab::from_json(fs::read_to_string(&path)?)?.into())
            })
        };
        load_backend()
            .map(Self)
            .with_context(|| format!("cannot load the vocabulary {}", path.display()))
    }

    /// Writes its files into an existing directory.
    pub fn save(&self, directory: impl AsRef<Path>) -> Result<()> {
        let directory = directory.as_ref();
        match &self.0 {
            Backend::Learned(vocab) => {
                fs::write(directory.join(FILE_NAME), &vocab.json).map_err(Into::into)
            }
            Backend::Published(vocab, tags) => vocab.save(tags, directory),
        }
        .with_context(|| format!("cannot write the vocabulary in {}", directory.display()))
    }

    /// Writes the files from which `transformers` loads an equal tokeniser.
    pub fn export_files(&self, directory: &Path) -> Result<()> {
        match &self.0 {
            Backend::Learned(vocab) => vocab.export_files(directory),
            Backend::Published(vocab, _) => vocab.export_files(&self.list_token_names(), directory),
        }
    }

    /// For each id, the two that BPE merged into it, if there are any.
    pub fn list_merges(&self) -> Result<Vec<Option<[u32; 2]>>> {
        match &self.0 {
            Backend::Learned(vocab) => vocab.list_merges(),
            Backend::Published(..) => anyhow::bail!(
                "a published model's subwords can't be split; leave `subword_dropout` out"
            ),
        }
    }

    /// A distinct name for every id.
    pub fn list_token_names(&self) -> Vec<String> {
        let names = self.get_pieces().iter().chain(self.get_tags()).enumerate();
        names
            .map(|(id, name)| if name.is_empty() { format!("<unused_{id}>") } else { name.clone() })
            .collect()
    }

    pub fn as_published(&self) -> Option<&PublishedVocab> {
        if let Backend::Published(vocab, _) = &self.0 { Some(vocab) } else { None }
    }

    pub fn as_published_mut(&mut self) -> Option<&mut PublishedVocab> {
        if let Backend::Published(vocab, _) = &mut self.0 { Some(vocab) } else { None }
    }

    /// Appends an id for each of `tags` that has none.
    pub fn add_tags(self, tags: &[String]) -> Result<Self> {
        let new_tags = tags.iter().filter(|tag| !self.get_tags().contains(tag));
        let all_tags: Vec<_> = self.get_tags().iter().chain(new_tags).cloned().collect();
        Ok(Self(match self.0 {
            Backend::Learned(vocab) if vocab.tags == all_tags => Backend::Learned(vocab),
            Backend::Learned(vocab) => Backend::Learned(vocab.with_tags(&all_tags)?.into()),
            Backend::Published(vocab, _) => Backend::Published(vocab, all_tags),
        }))
    }

    /// The number of ids, including special tokens, bytes and tags.
    #[expect(clippy::len_without_is_empty, reason = "a vocabulary is never empty")]
    pub fn len(&self) -> usize {
        self.get_pieces().len() + self.get_tags().len()
    }

    /// Every piece, in id order, without the tags.
    pub fn get_pieces(&self) -> &[String] {
        match &self.0 {
            Backend::Learned(vocab) => &vocab.pieces,
            Backend::Published(vocab, _) => &vocab.pieces,
        }
    }

    /// The tags, in the order of [`Self::get_tag_ids`].
    pub fn get_tags(&self) -> &[String] {
        match &self.0 {
            Backend::Learned(vocab) => &vocab.tags,
            Backend::Published(_, tags) => tags,
        }
    }

    pub fn get_tag_ids(&self) -> Range<u32> {
        self.get_pieces().len() as u32..self.len() as u32
    }

    /// Whether text is encoded as it is spelled, because NFC would respell the training text.
    pub fn preserves_spelling(&self) -> bool {
        matches!(&self.0, Backend::Learned(vocab) if vocab.preserves_spelling)
    }

    /// Whether both have the same pieces and normalisation. Their tags may differ.
    pub fn has_same_pieces(&self, other: &Self) -> bool {
        self.get_pieces() == other.get_pieces()
            && self.preserves_spelling() == other.preserves_spelling()
    }

    /// The ids of a text alone, with no special tokens added. An empty text has none.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        match &self.0 {
            Backend::Learned(vocab) => vocab.encode(text),
            Backend::Published(vocab, _) => vocab.encode_text(text, Side::Source),
        }
    }

    /// The ids of a line as a model reads or writes it, with any language code or prefix and without EOS.
    pub fn encode_line(&self, line: &str, side: Side) -> Vec<u32> {
        match &self.0 {
            Backend::Learned(vocab) => vocab.encode(line),
            Backend::Published(vocab, _) => vocab.encode_line(line, side, vocab.get_languages()),
        }
    }

    /// The one id of `tag`, or its pieces if it has no id in this vocabulary.
    pub fn encode_tag(&self, tag: &str) -> Vec<u32> {
        match self.get_tag_ids().zip(self.get_tags()).find(|(_, known)| *known == tag) {
            Some((id, _)) => vec![id],
            None => self.encode(tag),
        }
    }

    /// [`Self::encode_line`] for many lines, on the current rayon pool. `get_languages` may give the
    /// line with an index other languages than the stored ones.
    pub fn encode_batch<'a>(
        &self,
        lines: &[impl AsRef<str> + Sync],
        side: Side,
        get_languages: impl Fn(usize) -> Option<&'a Languages> + Sync,
    ) -> Vec<Vec<u32>> {
        let encode =
            |(index, line): (usize, &str)| match self.as_published().zip(get_languages(index)) {
                Some((vocab, languages)) => vocab.encode_line(line, side, languages),
                None => self.encode_line(line, side),
            };
        lines.par_iter().map(AsRef::as_ref).enumerate().with_min_len(64).map(encode).collect()
    }

    /// Fails if the model needs a language that has not been set.
    pub fn check_languages(&self) -> Result<()> {
        self.as_published().map_or(Ok(()), |vocab| vocab.check_languages(vocab.get_languages()))
    }

    /// Whether some text became `<unk>` in `ids`, which only a published vocabulary allows.
    pub fn contains_unknown(&self, ids: &[u32]) -> bool {
        self.as_published().and_then(|vocab| vocab.unknown_id).is_some_and(|id| ids.contains(&id))
    }

    /// The text of any ids, always as one valid line: special tokens and tags are omitted, invalid
    /// UTF-8 becomes U+FFFD, and LF, CR and NUL become spaces.
    pub fn decode(&self, ids: &[u32]) -> String {
        let text = match &self.0 {
            Backend::Learned(vocab) => vocab.decode(ids),
            Backend::Published(vocab, _) => vocab.decode(ids),
        };
        text.replace(['\n', '\r', '\0'], " ")
    }
}

/// An entry of a `tokenizer.json`'s `added_tokens`. With `rstrip`, other readers of the file also
/// encode the text after a tag as a whole line.
fn describe_added_token(content: &str, id: u32) -> Value {
    json!({
        "id": id, "content": content, "single_word": true, "lstrip": false, "rstrip": true,
        "normalized": false, "special": true,
    })
}

impl PartialEq for Vocab {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Backend::Learned(first), Backend::Learned(second)) => first.json == second.json,
            _ => (self.as_published(), self.get_tags()) == (other.as_published(), other.get_tags()),
        }
    }
}

impl Eq for Vocab {}

impl fmt::Debug for Vocab {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Vocab({} pieces, tags {:?})", self.get_pieces().len(), self.get_tags())
    }
}
