//! Where a value was written: a line and column of a spec file, or a command-line argument.

use std::path::PathBuf;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Element, Origin, Snippet};
use itertools::Itertools;

/// A spec file, or one argument of the command line.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// What the paths written here are relative to.
    pub directory: PathBuf,
    pub kind: SourceKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    File,
    Argument,
    /// A file or argument whose value replaced a `.`. See [`Node::is_new_root`](super::Node::is_new_root).
    RootOverride,
}

#[derive(Clone, Debug)]
pub struct SourceLocation {
    pub source: Arc<Source>,
    /// One-based.
    pub line: usize,
    /// Zero-based, in characters.
    pub column: usize,
}

impl SourceLocation {
    pub fn from_source(source: Source) -> Self {
        Self { source: Arc::new(source), line: 1, column: 0 }
    }

    /// The location of a command-line argument, such as `--only` with the text `seed=1`.
    pub fn argument(name: &str, text: &str) -> Self {
        Self::from_source(Source {
            name: name.into(),
            text: text.into(),
            directory: std::env::current_dir().unwrap_or_default(),
            kind: SourceKind::Argument,
        })
    }

    pub(super) fn get_line_text(&self) -> &str {
        self.source.text.lines().nth(self.line.saturating_sub(1)).unwrap_or_default()
    }

    /// The source line with a caret and `label` at this column, or the argument as it was typed.
    pub(super) fn to_snippet<'a>(&'a self, label: Option<&'a str>) -> Element<'a> {
        let Source { name, text, kind, .. } = &*self.source;
        if *kind != SourceKind::File {
            let parts = [name, text, label.unwrap_or_default()];
            return Origin::path(parts.iter().filter(|part| !part.is_empty()).join(" ")).into();
        }
        let line = self.get_line_text();
        let start = line.char_indices().nth(self.column).map_or(line.len(), |(offset, _)| offset);
        let span = start..line.ceil_char_boundary(start + 1);
        Snippet::source(line)
            .path(name)
            .line_start(self.line)
            .annotation(AnnotationKind::Primary.span(span).label(label))
            .into()
    }
}
