//! Defaults and checks that several kinds' parameters share.
//! serde takes a default only as a function, so `default_usize::<140>` stands for 140.

use std::fmt::Display;

use crate::ValidationError;

pub fn default_usize<const N: usize>() -> usize {
    N
}

pub fn default_true() -> bool {
    true
}

pub fn default_f64<const N: u32>() -> f64 {
    N.into()
}

/// Rejects a `lower` bound that exceeds `upper`. Each is a field's name and its value.
pub fn check_order<T: PartialOrd + Display>(
    lower: (&str, T),
    upper: (&str, T),
) -> Result<(), ValidationError> {
    let ((lower, min), (upper, max)) = (lower, upper);
    if min > max {
        return Err(ValidationError::new(
            lower,
            format!("`{lower}` is {min}, which is above `{upper}`, {max}"),
        ));
    }
    Ok(())
}
