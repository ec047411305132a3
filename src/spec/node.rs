//! A YAML value with its source location.
//! Scalars stay text until a field's type says what they are, so `no` can be Norwegian and `5e-5` a number.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Source, SourceKind, SourceLocation, SpecError, SpecResult};

/// Each key with its own location and its value.
pub type Mapping = IndexMap<String, (SourceLocation, Node)>;

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Scalar(Scalar),
    List(Rc<[Node]>),
    Map(Rc<Mapping>),
}

#[derive(Clone, Debug)]
pub struct Scalar {
    pub text: Rc<str>,
    /// Written as a string, so it is one wherever a string will do.
    pub quoted: bool,
    /// Already substituted: a `${` in it is plain text.
    pub literal: bool,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub location: SourceLocation,
    /// The location of the `${...}` that it was substituted for.
    pub use_site: Option<SourceLocation>,
    /// The name of the axis setting that it is.
    pub setting: Option<Rc<str>>,
    /// Where its first characters were written, if that is not `location`.
    pub prefix_source: Option<Arc<Source>>,
}

impl Node {
    pub fn new(value: Value, location: SourceLocation) -> Self {
        Self { value, location, use_site: None, setting: None, prefix_source: None }
    }

    pub fn literal(text: &str, quoted: bool, location: SourceLocation) -> Self {
        Self::new(Value::Scalar(Scalar { text: text.into(), quoted, literal: true }), location)
    }

    /// The value as text, which for an axis setting is its name.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(scalar) => Some(&scalar.text),
            _ => self.setting.as_deref(),
        }
    }

    /// The number that YAML would read here, if it would read one.
    pub fn parse_unquoted_number(&self) -> Option<f64> {
        match &self.value {
            Value::Scalar(Scalar { text, quoted: false, .. }) => parse_number(text),
            _ => None,
        }
    }

    /// The file or argument that a path starting with this value is relative to.
    pub fn get_path_source(&self) -> &Arc<Source> {
        self.prefix_source.as_ref().unwrap_or(&self.location.source)
    }

    /// Whether this value overrides a `.`. A path that starts with it is then relative to its own
    /// source, and no longer to another stage's result.
    pub fn is_new_root(&self) -> bool {
        self.get_path_source().kind == SourceKind::RootOverride
    }

    /// This value as an override of `old`. An override of a `.`, or of such an override, is a new root.
    pub fn mark_root_override(self, old: &Self) -> Self {
        if old.text() != Some(".") && !old.is_new_root() {
            return self;
        }
        let source =
            Source { kind: SourceKind::RootOverride, ..Source::clone(self.get_path_source()) };
        Self { prefix_source: Some(Arc::new(source)), ..self }
    }

    pub fn error(&self, message: impl Into<String>) -> SpecError {
        let error = self.location.error(message);
        self.use_site
            .iter()
            .fold(error, |error, use_site| error.with_related("used here", use_site))
    }

    /// A type error: `subject` must be `expected`, and this value is not.
    pub fn unexpected(&self, subject: &str, expected: &str) -> SpecError {
        let actual = match &self.value {
            Value::Null => "is empty".into(),
            Value::Scalar(scalar) => {
                format!("is `{}`", scalar.text.chars().take(80).collect::<String>())
            }
            Value::List(_) => "is a list".into(),
            Value::Map(_) => "is a mapping".into(),
        };
        let error = self.error(format!("{subject} must be {expected}, but {actual}"));
        match (&self.value, &self.use_site) {
            (Value::Null, Some(_)) => {
                error.help("give it a value, in the spec or with --set NAME=VALUE")
            }
            _ => error,
        }
    }

    /// The entries of a mapping. An empty value has none.
    pub fn entries(&self, subject: &str) -> SpecResult<Rc<Mapping>> {
        match &self.value {
            Value::Map(mapping) => Ok(mapping.clone()),
            Value::Null => Ok(Rc::default()),
            _ => Err(self.unexpected(subject, "a mapping")),
        }
    }

    /// The items of a list. An empty value has none, and any other is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// A mapping's value or a list's item, by key or index.
    pub fn child(&self, name: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(mapping) => mapping.get(name).map(|(_, node)| node),
            Value::List(items) => items.get(name.parse::<usize>().ok()?),
            _ => None,
        }
    }
}

/// A finite decimal number, which may have `_` between its digits.
pub fn parse_number(text: &str) -> Option<f64> {
    let starts_with_digit =
        text.trim_start_matches(['-', '+']).starts_with(|c: char| c.is_ascii_digit() || c == '.');
    text.replace('_', "")
        .parse()
        .ok()
        .filter(|number: &f64| starts_with_digit && number.is_finite())
}

pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
