//! The warnings that stages recorded about their results, which the report shows first.

use indexmap::IndexMap;
use serde::Serialize;

use super::InstanceView;

#[derive(Serialize)]
pub struct Warning<'a> {
    message: &'a str,
    instance_ids: Vec<&'a str>,
}

/// Each distinct message once, so that a grid doesn't repeat it.
pub fn collect_warnings<'a>(views: &[InstanceView<'a>]) -> Vec<Warning<'a>> {
    let mut ids_by_message: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for view in views {
        for message in view.list_warnings() {
            ids_by_message.entry(message).or_default().push(view.get_id());
        }
    }
    ids_by_message
        .into_iter()
        .map(|(message, instance_ids)| Warning { message, instance_ids })
        .collect()
}
