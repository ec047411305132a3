//! Errors in a spec or on the command line, shown with the file, the line and the offending text.
//! They all end the program with exit status 2, before any work.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{Group, Level, Renderer};
use itertools::Itertools;

use super::SourceLocation;

const MAX_ERROR_COUNT: usize = 10;
const MAX_LISTED_NAMES: usize = 40;

#[derive(Clone, Debug, thiserror::Error)]
pub struct SpecError {
    pub message: String,
    /// The primary location, then the related ones with their labels.
    locations: Vec<(Option<String>, SourceLocation)>,
    help: Option<String>,
}

pub type SpecResult<T> = Result<T, SpecError>;

impl SourceLocation {
    pub fn error(&self, message: impl Into<String>) -> SpecError {
        SpecError { locations: vec![(None, self.clone())], ..SpecError::usage(message) }
    }
}

impl SpecError {
    /// An error that has no location in a file.
    pub fn usage(message: impl Into<String>) -> Self {
        Self { message: message.into(), locations: Vec::new(), help: None }
    }

    /// Adds a related location, such as an earlier definition.
    pub fn with_related(mut self, label: impl Into<String>, location: &SourceLocation) -> Self {
        self.locations.push((Some(label.into()), location.clone()));
        self
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Suggests the candidate nearest to `name`, or lists `candidates` if none is near.
    pub fn suggest<S: AsRef<str>>(
        self,
        name: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Self {
        Self { help: format_suggestion(name, candidates).or(self.help), ..self }
    }

    /// Identifies the primary location.
    fn get_position(&self) -> Option<(*const super::Source, usize, usize)> {
        let (_, location) = self.locations.first()?;
        Some((Arc::as_ptr(&location.source), location.line, location.column))
    }
}

/// The logger writes the `error:` or `warning:` prefix.
impl fmt::Display for SpecError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)?;
        for (label, location) in &self.locations {
            let snippet = location.to_snippet(label.as_deref());
            let group = Group::with_level(Level::ERROR).element(snippet);
            write!(formatter, "\n{}", Renderer::plain().render(&[group]))?;
        }
        self.help.iter().try_for_each(|help| write!(formatter, "\nhelp: {help}"))
    }
}

/// The errors found in one pass, at most one for each location, so that a grid doesn't repeat them.
#[derive(Debug, Default, thiserror::Error)]
pub struct SpecErrors(Vec<SpecError>);

impl SpecErrors {
    /// Records the error of `result`, or returns its value.
    pub fn note<T>(&mut self, result: SpecResult<T>) -> Option<T> {
        let record_error = |error: SpecError| {
            let is_new = self.0.iter().all(|other| other.get_position() != error.get_position());
            if is_new && !self.is_full() {
                self.0.push(error);
            }
        };
        result.map_err(record_error).ok()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == MAX_ERROR_COUNT
    }

    pub fn finish(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl From<SpecError> for SpecErrors {
    fn from(error: SpecError) -> Self {
        Self(vec![error])
    }
}

impl fmt::Display for SpecErrors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.0.iter().format("\n\nerror: "))
    }
}

/// The help text for the unknown `name`, or `None` if there are no `candidates`.
pub fn format_suggestion<S: AsRef<str>>(
    name: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<String> {
    let candidates: Vec<_> = candidates.into_iter().collect();
    let names = || candidates.iter().map(S::as_ref);
    if let Some(nearest_name) = find_nearest(name, names()) {
        return Some(format!("did you mean `{nearest_name}`?"));
    }
    let ellipsis = if candidates.len() > MAX_LISTED_NAMES { ", ..." } else { "" };
    (!candidates.is_empty())
        .then(|| format!("the choices are {}{ellipsis}", names().take(MAX_LISTED_NAMES).join(", ")))
}

/// The candidate with the least edit distance to `name`, if that is at most a third of its length.
pub fn find_nearest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let name: String = name.chars().take(100).flat_map(char::to_lowercase).collect();
    let max_distance = (name.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= max_distance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}
