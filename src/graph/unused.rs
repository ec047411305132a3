//! Finds vars and axes that no stage reads, where that is likely a misspelling.
//! A misspelt override would otherwise run the whole experiment with the value that it meant to replace.

use std::sync::Arc;

use super::expand::Expansion;
use crate::spec::{Spec, SpecResult, find_nearest};

pub fn check_unused_names(spec: &Spec, expansion: &Expansion) -> SpecResult<()> {
    let vars_read = || expansion.vars_read.iter().filter_map(|&var| spec.vars.get_index(var));
    let is_mentioned = |name: &str| {
        let mention = format!("${{{name}");
        let sources =
            spec.stages.values().chain(spec.vars.values()).map(|(location, _)| &location.source);
        itertools::Itertools::unique_by(sources, |source| Arc::as_ptr(source))
            .any(|source| source.text.contains(&mention))
    };
    for (_, (name, (location, _))) in
        spec.vars.iter().enumerate().filter(|(var, _)| !expansion.vars_read.contains(var))
    {
        let from_other_files =
            vars_read().filter(|(_, (other, _))| !Arc::ptr_eq(&other.source, &location.source));
        if let Some(suggestion) =
            find_misspelt_name(name, from_other_files.map(|(name, _)| name.as_str()))
                .filter(|_| !is_mentioned(name))
        {
            return Err(location
                .error(format!("nothing reads the var `{name}`"))
                .help(format!("did you mean `{suggestion}`?")));
        }
    }
    let is_read = |axis: &usize| expansion.stages.iter().any(|stage| stage.own_axes.contains(axis));
    for (_, (name, axis)) in spec.grid.axes.iter().enumerate().filter(|(axis, _)| !is_read(axis)) {
        if is_mentioned(name) {
            continue;
        }
        let variants = expansion.stages.iter().filter_map(|stage| stage.variants.values().next());
        let parameters = variants.flat_map(|variant| variant.kind.fields().keys());
        let unread = axis.location.error(format!("no stage reads the axis `{name}`"));
        match find_misspelt_name(
            name,
            vars_read().map(|(name, _)| name).chain(parameters).map(String::as_str),
        ) {
            Some(suggestion) => return Err(unread.help(format!("did you mean `{suggestion}`?"))),
            None => tracing::warn!("{}", unread.help(format!("use it in a stage as ${{{name}}}"))),
        }
    }
    Ok(())
}

/// Short names are too often one letter apart on purpose.
fn find_misspelt_name<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    find_nearest(name, known)
        .filter(|suggestion| name.len() > 3 && strsim::osa_distance(name, suggestion) == 1)
}
