//! Resumable HTTP downloads with retries, and files from the Hugging Face Hub.

pub mod hub;
mod retry;
mod transfer;

use std::time::Duration;

use anyhow::{Context, Result};
pub use reqwest::Url;
use reqwest::blocking::Client;
use reqwest::redirect::Policy;
pub use retry::DEFAULT_RETRIES;
pub use transfer::{Transfer, TransferObserver};

/// How long to wait for a response, and then for each read of its body.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A client that follows redirects, and uses the system's certificates and the proxy variables.
pub fn build_client(timeout: Duration) -> Result<Client> {
    build_client_with_redirects(timeout, Policy::default())
}

fn build_client_with_redirects(timeout: Duration, redirects: Policy) -> Result<Client> {
    Client::builder()
        .user_agent(concat!("torna/", env!("CARGO_PKG_VERSION")))
        // Some servers and proxies match header names case-sensitively.
        .http1_title_case_headers()
        .timeout(timeout)
        .redirect(redirects)
        .build()
        .context("cannot create an HTTP client")
}

/// The value of a response header, if it is present and ASCII.
fn get_header<'a>(response: &'a reqwest::blocking::Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
