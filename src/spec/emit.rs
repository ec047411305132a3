//! Writes a var's value or an axis as one line of YAML, which reads back as the same value.

use itertools::Itertools;
use serde_json::json;

use super::node::Scalar;
use super::{Axis, Node, Value};

impl Node {
    pub fn format_yaml(&self) -> String {
        match &self.value {
            Value::Null => "null".into(),
            Value::Scalar(Scalar { text, quoted, literal }) => {
                let text = if *literal { text.replace("${", "$${") } else { text.to_string() };
                if *quoted { json!(text).to_string() } else { format_plain_scalar(&text) }
            }
            Value::List(items) => format_sequence(items.iter()),
            Value::Map(entries) => {
                format_mapping(entries.iter().map(|(key, (_, node))| (key, node)))
            }
        }
    }
}

impl Axis {
    pub fn format_yaml(&self) -> String {
        if self.is_named {
            format_mapping(self.values.iter())
        } else {
            format_sequence(self.values.values())
        }
    }
}

/// `text`, in quotes unless it is certain to need none.
fn format_plain_scalar(text: &str) -> String {
    let is_plain = text.contains(char::is_alphanumeric)
        && !text.eq_ignore_ascii_case("null")
        && text.chars().all(|c| c.is_alphanumeric() || "._-+/".contains(c));
    if is_plain { text.into() } else { json!(text).to_string() }
}

fn format_sequence<'a>(items: impl Iterator<Item = &'a Node>) -> String {
    format!("[{}]", items.map(Node::format_yaml).format(", "))
}

fn format_mapping<'a>(entries: impl Iterator<Item = (&'a String, &'a Node)>) -> String {
    let entries =
        entries.map(|(key, node)| format!("{}: {}", format_plain_scalar(key), node.format_yaml()));
    format!("{{{}}}", entries.format(", "))
}
