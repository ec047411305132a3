//! An instance's fingerprint: the named values that determine its result.
//! The key is its hash, and `plan` reports its difference from the last one, so the two can't disagree.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use torna_cache::{Digest, Entry};
use torna_stage::Dependency;

use super::dependencies::ResolvedDependency;
use crate::graph::{Edge, Instance};
use crate::spec::{Count, Param};
use crate::terminal::format;

/// The name of the detail that stores an entry's fingerprint.
pub const FINGERPRINT_DETAIL: &str = "fingerprint-v1";

// The spelling of the hashed text. Changing any of these changes keys.
const KIND_NAME: &str = "kind";
const CONTENT_PREFIX: char = '#';
const EXTERNAL_PREFIX: &str = "outside ";
const LABELS_SUFFIX: &str = " labels";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fingerprint(pub Vec<Component>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Component {
    /// A parameter's dotted path, or the label of an external dependency.
    pub name: String,
    pub is_external: bool,
    /// Its index among the consecutive components with this name.
    pub index: usize,
    pub value: KeyValue,
    /// The reference or path that the content came from. It is not hashed.
    pub origin: Option<String>,
}

/// A gathered input's label, and the name and label of each of its gathered axes.
pub type MemberLabel = (Option<String>, Vec<(String, String)>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyValue {
    Kind {
        name: String,
        version: u32,
    },
    Json(Json),
    Labels(Vec<MemberLabel>),
    /// `None` for an input that has no result yet.
    Content(Option<Digest>),
}

impl Fingerprint {
    /// `params` are those of `instance` to include. `get_content` gives the hash of what an edge reads.
    pub fn compute(
        instance: &Instance,
        params: &Param,
        dependencies: &[ResolvedDependency],
        get_content: &dyn Fn(&Edge) -> Option<Digest>,
    ) -> Self {
        let mut builder = FingerprintBuilder { instance, get_content, components: Vec::new() };
        let kind = instance.kind();
        builder
            .add_value(KIND_NAME, KeyValue::Kind { name: kind.name.into(), version: kind.version });
        builder.add_param("", params);
        for group in dependencies.chunk_by(|a, b| a.label == b.label) {
            for (index, resolved) in group.iter().enumerate() {
                let (value, origin) = match &resolved.dependency {
                    Dependency::Value(value) => (KeyValue::Json(json!(value)), None),
                    Dependency::Content(path) => (
                        KeyValue::Content(Some(resolved.listing.compute_digest())),
                        Some(path.display().to_string()),
                    ),
                };
                let name = resolved.label.clone();
                builder.components.push(Component {
                    name,
                    is_external: true,
                    index,
                    value,
                    origin,
                });
            }
        }
        Self(builder.components)
    }

    pub fn compute_key(&self) -> Digest {
        let fields = self.encode_fields();
        Digest::hash_parts("torna key 1", fields.iter().flat_map(|(name, value)| [name, value]))
    }

    /// The text that is hashed, as the manifest stores it.
    pub fn encode_fields(&self) -> Vec<(String, String)> {
        self.0.iter().map(Component::encode).collect()
    }

    /// The fingerprint that `entry` was stored with.
    pub fn read(entry: &Entry) -> Self {
        // Version 0.1.0 stored only the hashed text.
        entry.detail(FINGERPRINT_DETAIL).unwrap_or_else(|| {
            Self(
                entry.manifest.provenance.key_fields.iter().filter_map(Component::decode).collect(),
            )
        })
    }
}

/// The name of the kind in a manifest's `key_fields`.
pub fn get_kind_name(key_fields: &[(String, String)]) -> Option<String> {
    match Component::decode(key_fields.first()?)?.value {
        KeyValue::Kind { name, .. } => Some(name),
        _ => None,
    }
}

impl Component {
    fn encode(&self) -> (String, String) {
        let prefix = if self.is_external { EXTERNAL_PREFIX } else { "" };
        let suffix = match (&self.value, self.index) {
            (KeyValue::Labels(_), _) => LABELS_SUFFIX.into(),
            (_, 0) => String::new(),
            (_, index) => format!("[{index}]"),
        };
        let value = match &self.value {
            KeyValue::Kind { name, version } => format!("{name} v{version}"),
            KeyValue::Json(value) => value.to_string(),
            KeyValue::Labels(labels) => json!(labels).to_string(),
            KeyValue::Content(Some(digest)) => format!("{CONTENT_PREFIX}{digest}"),
            KeyValue::Content(None) => format!("{CONTENT_PREFIX}?"),
        };
        (format!("{prefix}{}{suffix}", self.name), value)
    }

    fn decode((name, text): &(String, String)) -> Option<Self> {
        let is_external = name.starts_with(EXTERNAL_PREFIX);
        let name = name.strip_prefix(EXTERNAL_PREFIX).unwrap_or(name);
        let (name, value) = if name == KIND_NAME && !is_external {
            let (kind, version) = text.rsplit_once(" v")?;
            (name, KeyValue::Kind { name: kind.into(), version: version.parse().ok()? })
        } else if let Some(digest) = text.strip_prefix(CONTENT_PREFIX) {
            (name, KeyValue::Content(digest.parse().ok()))
        } else if let Some(name) = name.strip_suffix(LABELS_SUFFIX)
            && let Ok(labels) = serde_json::from_str(text)
        {
            (name, KeyValue::Labels(labels))
        } else {
            (name, KeyValue::Json(serde_json::from_str(text).ok()?))
        };
        let split_index = || {
            let (name, index) = name.strip_suffix(']')?.rsplit_once('[')?;
            Some((name, index.parse().ok()?))
        };
        let is_indexed = is_external || matches!(value, KeyValue::Content(_));
        let (name, index) = is_indexed.then(split_index).flatten().unwrap_or((name, 0));
        Some(Self { name: name.into(), is_external, index, value, origin: None })
    }

    /// [`origin`](Self::origin), with a path made relative to the current directory.
    pub fn format_origin(&self) -> Option<String> {
        let origin = self.origin.as_ref()?;
        Some(if self.is_external {
            format::format_short_path(origin.as_ref())
        } else {
            origin.clone()
        })
    }
}

struct FingerprintBuilder<'a> {
    instance: &'a Instance,
    get_content: &'a dyn Fn(&Edge) -> Option<Digest>,
    components: Vec<Component>,
}

impl FingerprintBuilder<'_> {
    fn add_value(&mut self, name: &str, value: KeyValue) {
        let name = name.into();
        self.components.push(Component { name, is_external: false, index: 0, value, origin: None });
    }

    fn add_param(&mut self, name: &str, param: &Param) {
        let is_scalar = |param: &Param| matches!(param, Param::Value(_));
        match param {
            // The content at a path is keyed as an external dependency.
            Param::Unkeyed(_) | Param::Path(_) => {}
            Param::Slot(slot_index) => self.add_slot(name, *slot_index),
            Param::List(items) if !items.iter().all(is_scalar) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_param(&format!("{name}[{index}]"), item);
                }
            }
            Param::Map(entries) if name.is_empty() || !entries.is_empty() => {
                let separator = if name.is_empty() { "" } else { "." };
                for (field, value) in entries {
                    let needs_quotes = field.contains(['.', '[', '"']) || field.is_empty();
                    let field = if needs_quotes { &json!(field).to_string() } else { field };
                    self.add_param(&format!("{name}{separator}{field}"), value);
                }
            }
            _ => self.add_value(name, KeyValue::Json(param.to_json(&mut |_| Json::Null))),
        }
    }

    fn add_slot(&mut self, name: &str, slot_index: usize) {
        let count = self.instance.variant.slots[slot_index].count;
        let edges = &self.instance.inputs[slot_index];
        let mut contents = edges.iter().map(|edge| ((self.get_content)(edge), edge)).collect_vec();
        if count == Count::Set {
            contents.sort_by_key(|(content, _)| *content);
        }
        if count == Count::Labelled {
            let labels = edges.iter().map(|edge| (edge.label.clone(), edge.axes.clone()));
            self.add_value(name, KeyValue::Labels(labels.collect()));
        }
        if contents.is_empty() {
            self.add_value(name, KeyValue::Json(json!([])));
        }
        for (index, (content, edge)) in contents.into_iter().enumerate() {
            self.components.push(Component {
                name: name.into(),
                is_external: false,
                index,
                value: KeyValue::Content(content),
                origin: Some(edge.name.clone()),
            });
        }
    }
}
