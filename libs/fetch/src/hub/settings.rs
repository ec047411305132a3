//! The hub's environment variables, with the meanings that `huggingface_hub` gives them.

use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;

/// Whether `HF_HUB_OFFLINE` forbids all requests.
pub fn is_offline() -> bool {
    is_true(get_variable("HF_HUB_OFFLINE").or_else(|| get_variable("TRANSFORMERS_OFFLINE")))
}

pub fn get_endpoint() -> String {
    get_variable("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').into()
}

pub fn get_cache_directory() -> PathBuf {
    expand_path(hf_hub::resolve_cache_dir())
}

/// Where torna 0.1 downloaded to.
pub fn get_legacy_cache_directory() -> Option<PathBuf> {
    let home = get_variable("HF_HOME").map(PathBuf::from);
    Some(home.or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface")))?.join("hub"))
}

/// The access token. hf-hub does not expose the one that it finds, and resuming needs it.
pub fn find_token() -> Option<String> {
    if is_true(get_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return None;
    }
    get_variable("HF_TOKEN").or_else(|| get_variable("HUGGING_FACE_HUB_TOKEN")).or_else(|| {
        let path = get_variable("HF_TOKEN_PATH").map(PathBuf::from);
        let path = path.unwrap_or_else(|| hf_hub::hf_home().join("token"));
        trim_nonempty(&std::fs::read_to_string(expand_path(path)).ok()?)
    })
}

/// The timeout in `variable`, which holds seconds.
pub fn get_timeout(variable: &str) -> Duration {
    let seconds = get_variable(variable).and_then(|value| value.parse::<u32>().ok());
    Duration::from_secs(
        seconds.filter(|&value| value > 0).map_or(DEFAULT_TIMEOUT_SECONDS, u64::from),
    )
}

/// A variable's value. An empty one counts as unset.
fn get_variable(name: &str) -> Option<String> {
    trim_nonempty(&std::env::var(name).ok()?)
}

fn trim_nonempty(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| matches!(&*value.to_uppercase(), "1" | "ON" | "YES" | "TRUE"))
}

/// Expands a leading `~`, and makes the path absolute.
fn expand_path(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(relative), Some(home)) => home.join(relative),
        _ => std::path::absolute(&path).unwrap_or(path),
    }
}
