//! The stage kinds of this executable.
//! A kind's schema is generated only when a spec uses it.

use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail};
use indexmap::IndexMap;
use itertools::Itertools;
use torna_stage::Kind;

use super::{Field, FieldSchema};

static KINDS: OnceLock<Vec<RegisteredKind>> = OnceLock::new();

pub struct RegisteredKind {
    pub kind: Kind,
    fields: OnceLock<IndexMap<String, Field>>,
}

impl RegisteredKind {
    pub fn fields(&self) -> &IndexMap<String, Field> {
        self.fields.get_or_init(|| match FieldSchema::of(&(self.kind.schema)()) {
            FieldSchema::Struct(fields) => fields,
            // The schema of a struct with no fields has no `properties`.
            _ => IndexMap::new(),
        })
    }
}

/// Sets the kinds of this process.
pub fn register(kinds: Vec<Kind>) -> Result<()> {
    if let Some(name) = kinds.iter().map(|kind| kind.name).duplicates().next() {
        bail!(
            "two stage kinds given to `torna::main` are named `{name}`; change the `Stage::KIND` of one"
        );
    }
    let registered = kinds.into_iter().map(|kind| RegisteredKind { kind, fields: OnceLock::new() });
    KINDS.set(registered.collect()).map_err(|_| anyhow!("`torna::main` was called twice"))
}

pub fn all() -> &'static [RegisteredKind] {
    KINDS.get().expect("`main` registers the kinds first")
}

pub fn find(name: &str) -> Option<&'static RegisteredKind> {
    all().iter().find(|registered| registered.kind.name == name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().iter().map(|registered| registered.kind.name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duplicate_kind_name_is_rejected() {
        let mut kinds = crate::list_builtin_kinds();
        let duplicate = kinds[0];
        kinds.push(duplicate);
        let message = super::register(kinds).unwrap_err().to_string();
        assert!(message.contains(&format!("are named `{}`", duplicate.name)), "{message}");
    }
}
