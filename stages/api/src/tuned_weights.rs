//! The choice between weights that a spec writes and the result of a `tune` stage.

use anyhow::Result;
use torna_nbest::{Tuned, Weights};

use crate::{Input, ValidationError, artifact};

/// A stage's optional `weights` input.
type TunedInput = Option<Input<artifact::Weights>>;

/// Rejects a stage that has a `tuned` input while its `written` weights differ from `defaults`.
pub fn check_weights(
    written: Weights,
    defaults: Weights,
    tuned: &TunedInput,
) -> Result<(), ValidationError> {
    if tuned.is_some() && written != defaults {
        let message = "`weights` sets the length penalty and the models' weights";
        return Err(ValidationError::new("weights", message)
            .with_help("remove either `weights`, or `lenpen`, `channel_weight` and `lm_weight`"));
    }
    Ok(())
}

/// The weights stored in `tuned` if it is set, and otherwise `written`.
pub fn resolve_weights(written: Weights, tuned: &TunedInput) -> Result<Weights> {
    tuned.as_ref().map_or(Ok(written), |input| Ok(Tuned::load(input.get_path())?.weights))
}
