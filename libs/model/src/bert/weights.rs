//! Finds the parameters of torna's layers among those of a Hugging Face BERT.

use anyhow::Result;

use crate::Compute;
use crate::ops::Affine;
use crate::parameters::{Init, ParameterSpec};
use crate::pretrained::Checkpoint;

/// What BERT calls the parts of a layer. Keys and values are two matrices there, and one here.
const PARTS: [(&str, &[&str]); 7] = [
    ("attention.query", &["attention.self.query"]),
    ("attention.key_value", &["attention.self.key", "attention.self.value"]),
    ("attention.output", &["attention.output.dense"]),
    ("attention.norm", &["attention.output.LayerNorm"]),
    ("feed_forward.input", &["intermediate.dense"]),
    ("feed_forward.output", &["output.dense"]),
    ("feed_forward.norm", &["output.LayerNorm"]),
];

/// `prefix` starts the names of the model's tensors.
pub fn read_parameter(
    checkpoint: &Checkpoint,
    prefix: &str,
    spec: &ParameterSpec,
) -> Result<Vec<f32>> {
    let name = format!("{prefix}{}", spec.name);
    let Some((ours, theirs)) = PARTS.into_iter().find(|(ours, _)| name.contains(ours)) else {
        return checkpoint.read(&name, &spec.shape);
    };
    checkpoint
        .read_parts(&theirs.iter().map(|part| name.replace(ours, part)).collect::<Vec<_>>(), spec)
}

/// Loads a `torch.nn.Linear` whose weight has `shape`.
pub fn load_linear(
    checkpoint: &Checkpoint,
    module: &str,
    shape: [usize; 2],
    has_bias: bool,
    compute: Compute,
) -> Result<Affine> {
    let load = |kind, shape: &[usize]| {
        let spec = ParameterSpec {
            name: format!("{module}.{kind}"),
            shape: shape.into(),
            init: Init::Constant(0.0),
        };
        anyhow::Ok(spec.load(checkpoint.read(&spec.name, shape)?, compute, false))
    };
    Ok(Affine {
        weight: load("weight", &shape)?,
        bias: has_bias.then(|| load("bias", &shape[..1])).transpose()?,
    })
}
