//! The values and abbreviations of sacreBLEU's signatures.

use crate::MetricName;

pub fn format_flag(flag: bool) -> &'static str {
    if flag { "yes" } else { "no" }
}

pub fn format_case(lowercase: bool) -> &'static str {
    if lowercase { "lc" } else { "mixed" }
}

/// Abbreviates the keys of `signature`, as sacreBLEU's `--short` does.
pub fn shorten_signature(metric: MetricName, signature: &str) -> String {
    let pairs = signature.split('|').filter_map(|pair| pair.split_once(':')).map(|(key, value)| {
        let key = match key {
            "nrefs" => "#",
            "seed" => "rs",
            "case" => "c",
            "eff" => "e",
            "smooth" | "space" => "s",
            "tok" if metric == MetricName::Ter => "t",
            "norm" => "nr",
            "punct" => "pn",
            "asian" => "as",
            "version" => "v",
            _ => key,
        };
        format!("{key}:{value}")
    });
    pairs.collect::<Vec<_>>().join("|")
}
