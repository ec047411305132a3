//! A stage's `resources`: its request to the machine or the cluster, which is never in a key.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{parse_bytes, parse_duration};

/// What a stage may use. It never changes the result, so it is not in the key.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Resources {
    /// How many threads it takes from the run's total, or asks the cluster for.
    #[schemars(range(min = 1))]
    pub threads: Option<usize>,
    /// The memory that it takes from the run's total, or asks the cluster for, such as `16G`.
    #[serde(default, deserialize_with = "deserialize_memory")]
    #[schemars(with = "Option<String>")]
    pub memory: Option<u64>,
    /// How many GPUs it needs. By default a neural stage takes one, if there is any.
    pub gpus: Option<usize>,
    /// The time limit of its cluster job, such as `90m`, `12h` or `1-12:00:00`.
    #[serde(default, deserialize_with = "deserialize_time")]
    #[schemars(with = "Option<String>")]
    pub time: Option<Duration>,
    /// Run it beside `torna run`, even under `--executor slurm`.
    #[serde(default)]
    pub local: bool,
}

impl Resources {
    /// Whether the spec asks for any resource.
    pub fn has_request(&self) -> bool {
        self.threads.is_some()
            || self.memory.is_some()
            || self.gpus.is_some()
            || self.time.is_some()
    }
}

/// As in Slurm, a bare number is megabytes.
fn deserialize_memory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    deserialize_with_default_unit(deserializer, "M", parse_bytes)
}

/// As in Slurm, a bare number is minutes.
fn deserialize_time<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    deserialize_with_default_unit(deserializer, "m", parse_duration)
}

fn deserialize_with_default_unit<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    unit: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let unit = if text.parse::<f64>().is_ok() { unit } else { "" };
    parse(&format!("{text}{unit}")).map(Some).map_err(de::Error::custom)
}
