//! Classifies failed requests, and waits between attempts: as long as the server asks, or else with
//! exponential backoff.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Error, Result, anyhow, ensure};
use reqwest::StatusCode;
use reqwest::blocking::Response;

use crate::get_header;

pub const DEFAULT_RETRIES: usize = 5;
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF_EXPONENT: usize = 6;
/// A longer `Retry-After` is reported instead of waited for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A failure that may be transient.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct RetryableError {
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl RetryableError {
    /// Marks `cause` as transient.
    pub fn wrap(cause: impl Into<Error>) -> Error {
        Self { message: format!("{:#}", cause.into()), retry_after: None }.into()
    }
}

/// Turns a 4xx or 5xx response into an error, which is a [`RetryableError`] if it may be transient.
pub(crate) fn check_status(response: Response) -> Result<Response> {
    let status = response.status();
    if !status.is_client_error() && !status.is_server_error() {
        return Ok(response);
    }
    let mut message = format!("the server answered {status}");
    if let Some(detail) = get_header(&response, "X-Error-Message") {
        message += &format!(" ({detail})");
    }
    Err(if matches!(status.as_u16(), 408 | 429 | 500..) {
        RetryableError { message, retry_after: parse_retry_after(&response) }.into()
    } else {
        anyhow!(message)
    })
}

/// The delay in `Retry-After`, as seconds or a date, or in the hub's `RateLimit: "api";r=0;t=55`.
fn parse_retry_after(response: &Response) -> Option<Duration> {
    let parse_seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    if let Some(value) = get_header(response, "Retry-After") {
        return parse_seconds(value).or_else(|| {
            httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok()
        });
    }
    get_header(response, "RateLimit")
        .filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS)?
        .split(';')
        .find_map(|field| parse_seconds(field.trim().strip_prefix("t=")?))
}

/// Counts consecutive failures.
pub(crate) struct Backoff {
    max_retries: usize,
    failure_count: usize,
}

impl Backoff {
    pub fn new(max_retries: usize) -> Self {
        Self { max_retries, failure_count: 0 }
    }

    pub fn reset(&mut self) {
        self.failure_count = 0;
    }

    /// Waits until the next attempt is due, or returns `error` if there is to be none.
    pub fn wait_for_retry(
        &mut self,
        error: Error,
        log: impl Fn(&str),
        check_cancelled: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let retry_after = match error.downcast_ref::<RetryableError>() {
            Some(retryable) if self.failure_count < self.max_retries => retryable.retry_after,
            _ => return Err(error),
        };
        let backoff = INITIAL_BACKOFF * (1 << self.failure_count.min(MAX_BACKOFF_EXPONENT));
        let delay = backoff.max(retry_after.unwrap_or_default());
        let seconds = delay.as_secs_f64();
        ensure!(delay <= MAX_RETRY_AFTER, "{error}, and asks to retry after {seconds:.0} s");
        log(&format!("{error}; retrying in {seconds:.1} s"));
        let deadline = Instant::now() + delay;
        while Instant::now() < deadline {
            check_cancelled()?;
            std::thread::sleep(CANCELLATION_POLL_INTERVAL);
        }
        self.failure_count += 1;
        Ok(())
    }
}
