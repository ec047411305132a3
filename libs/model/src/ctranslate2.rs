//! Writes a model as CTranslate2's `model.bin`: binary version 6, with a `TransformerSpec` of revision 7.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::ops::{Activation, download};
use crate::positions::PositionTable;
use crate::{Compute, Config, Device, Model, NormPosition, Positions, Precision};

const BINARY_VERSION: u32 = 6;
const SPEC_NAME: &str = "TransformerSpec";
const SPEC_REVISION: u32 = 7;
const OUTPUT_BIAS: &str = "output.bias";
/// It is finite in fp16 too.
const SUPPRESSING_BIAS: f32 = -10_000.0;
const ROTARY_BASE: f32 = 10_000.0;

/// Why CTranslate2 can't run a model, if it can't.
pub fn find_export_error(config: &Config) -> Option<&'static str> {
    (config.positions == Positions::Aligned)
        .then_some("CTranslate2 has no layer for `positions: aligned`")
}

/// The discriminants are the file's type codes.
#[derive(Clone, Copy)]
enum DataType {
    F32 = 0,
    I8 = 1,
    I16 = 2,
    I32 = 3,
}

struct Variable<'a> {
    name: String,
    shape: Vec<usize>,
    data_type: DataType,
    parts: Vec<std::borrow::Cow<'a, [u8]>>,
}

struct Spec<'a> {
    config: Config,
    parameters: HashMap<String, (Vec<usize>, &'a [f32])>,
    variables: Vec<Variable<'a>>,
    aliases: Vec<[String; 2]>,
}

/// CTranslate2 stores no list of banned tokens, so `suppressed_ids` get an output bias that excludes them.
pub fn write_model(model: &Model, suppressed_ids: &[u32], path: &Path) -> Result<()> {
    let mut parameters: HashMap<_, _> =
        model.list_tensors().map(|(name, shape, values)| (name, (shape, values))).collect();
    let vocab_size = model.config.vocab_size;
    let mut bias =
        parameters.get(OUTPUT_BIAS).map_or(vec![0.0; vocab_size], |(_, values)| values.to_vec());
    suppressed_ids.iter().for_each(|&id| bias[id as usize] = SUPPRESSING_BIAS);
    if !suppressed_ids.is_empty() {
        parameters.insert(OUTPUT_BIAS.into(), (vec![vocab_size], &bias));
    }
    let mut spec =
        Spec { config: model.config, parameters, variables: Vec::new(), aliases: Vec::new() };
    let tables = PositionTable::create_pair(model, Compute::new(Device::Cpu, Precision::Fp32)?);
    for (stack, table) in ["encoder", "decoder"].into_iter().zip(tables) {
        spec.add_stack(stack, &table);
    }
    spec.add_embeddings();
    spec.write_file(path).with_context(|| format!("cannot write {}", path.display()))
}

impl<'a> Spec<'a> {
    fn add_scalar(&mut self, name: String, data_type: DataType, bytes: &[u8]) {
        self.variables.push(Variable {
            name,
            shape: Vec::new(),
            data_type,
            parts: vec![bytes.to_vec().into()],
        });
    }

    fn add_flag(&mut self, name: String, value: bool) {
        self.add_scalar(name, DataType::I8, &[value.into()]);
    }

    fn add_integer(&mut self, name: String, value: usize) {
        self.add_scalar(name, DataType::I32, &(value as i32).to_le_bytes());
    }

    fn add_float(&mut self, name: String, value: f32) {
        self.add_scalar(name, DataType::F32, &value.to_le_bytes());
    }

    /// Adds the concatenation of the model's parameters `sources`, if it has them.
    fn add_tensor(&mut self, name: String, sources: &[String]) {
        let parameters: Vec<_> =
            sources.iter().filter_map(|source| self.parameters.get(source)).collect();
        let Some((shape, _)) = parameters.first() else { return };
        let shape = [&[parameters.iter().map(|(shape, _)| shape[0]).sum()], &shape[1..]].concat();
        let parts =
            parameters.iter().map(|(_, values)| bytemuck::cast_slice(values).into()).collect();
        self.variables.push(Variable { name, shape, data_type: DataType::F32, parts });
    }

    fn add_module(&mut self, name: String, sources: &[String], [weight, bias]: [&str; 2]) {
        for (theirs, ours) in [(weight, "weight"), (bias, "bias")] {
            let sources: Vec<_> = sources.iter().map(|source| format!("{source}.{ours}")).collect();
            self.add_tensor(format!("{name}/{theirs}"), &sources);
        }
    }

    fn add_linear(&mut self, name: String, sources: &[String]) {
        self.add_module(name, sources, ["weight", "bias"]);
    }

    fn add_norm(&mut self, name: String, source: String) {
        self.add_module(name, &[source], ["gamma", "beta"]);
    }

    fn add_embeddings(&mut self) {
        let table = "decoder/embeddings/weight";
        self.add_tensor(table.into(), &["embedding.weight".into()]);
        self.aliases.push(["encoder/embeddings_0/weight".into(), table.into()]);
        self.add_linear("decoder/projection".into(), &["output".into()]);
        if !self.config.variant.is_untied {
            self.aliases.push(["decoder/projection/weight".into(), table.into()]);
        }
        if self.config.variant.scales_output {
            self.add_float(
                "decoder/scale_outputs".into(),
                (self.config.size.dim as f32).sqrt().recip(),
            );
        }
    }

    fn add_stack(&mut self, stack: &str, table: &PositionTable) {
        let Config { size, norm, variant, .. } = self.config;
        let activation = match variant.activation {
            Activation::Relu => 0,
            Activation::GeluTanh => 1,
            Activation::Swish => 2,
            Activation::Gelu => 3,
        };
        self.add_scalar(
            format!("{stack}/num_heads"),
            DataType::I16,
            &(size.heads as i16).to_le_bytes(),
        );
        self.add_scalar(format!("{stack}/activation"), DataType::I8, &[activation]);
        self.add_flag(format!("{stack}/pre_norm"), norm == NormPosition::Pre);
        self.add_flag(format!("{stack}/scale_embeddings"), variant.scales_embeddings);
        self.add_norm(format!("{stack}/layer_norm"), format!("{stack}_norm"));
        self.add_norm(format!("{stack}/layernorm_embedding"), format!("{stack}_embedding_norm"));
        if let Some(table) = table.get_additive() {
            self.variables.push(Variable {
                name: format!("{stack}/position_encodings/encodings"),
                shape: table.dims().into(),
                data_type: DataType::F32,
                parts: vec![bytemuck::pod_collect_to_vec(&download(table.clone())).into()],
            });
        }
        let layer_count =
            if stack == "encoder" { size.encoder_layers } else { size.decoder_layers };
        for index in 0..layer_count {
            let (theirs, ours) = (format!("{stack}/layer_{index}"), format!("{stack}.{index}"));
            self.add_attention(
                &format!("{theirs}/self_attention"),
                &format!("{ours}.attention"),
                &[&["query", "key_value"], &["output"]],
            );
            self.add_positions(&format!("{theirs}/self_attention"), stack);
            if stack == "decoder" {
                self.add_attention(
                    &format!("{theirs}/attention"),
                    &format!("{ours}.cross_attention"),
                    &[&["query"], &["key_value"], &["output"]],
                );
            }
            self.add_feed_forward(&format!("{theirs}/ffn"), &format!("{ours}.feed_forward"));
        }
    }

    /// `linear_layers` has the parts that each of CTranslate2's linear layers fuses.
    fn add_attention(&mut self, name: &str, source: &str, linear_layers: &[&[&str]]) {
        self.add_norm(format!("{name}/layer_norm"), format!("{source}.norm"));
        for (index, parts) in linear_layers.iter().enumerate() {
            let sources: Vec<_> = parts.iter().map(|part| format!("{source}.{part}")).collect();
            self.add_linear(format!("{name}/linear_{index}"), &sources);
        }
        if !self.config.variant.scales_attention {
            self.add_float(format!("{name}/queries_scale"), 1.0);
        }
        if let Some(head_size) = self.config.variant.head_size {
            self.add_integer(format!("{name}/head_dim"), head_size);
        }
    }

    fn add_positions(&mut self, attention: &str, stack: &str) {
        match self.config.positions {
            Positions::Relative { max_distance, .. } => {
                self.add_tensor(
                    format!("{attention}/relative_attention_bias"),
                    &[format!("{stack}_relative_bias.weight")],
                );
                self.add_integer(
                    format!("{attention}/relative_attention_max_distance"),
                    max_distance,
                );
            }
            Positions::Rotary => {
                self.add_integer(format!("{attention}/rotary_dim"), self.config.get_head_size());
                self.add_flag(format!("{attention}/rotary_interleave"), false);
                self.add_float(format!("{attention}/rotary_base"), ROTARY_BASE);
            }
            _ => {}
        }
    }

    fn add_feed_forward(&mut self, name: &str, source: &str) {
        self.add_norm(format!("{name}/layer_norm"), format!("{source}.norm"));
        self.add_linear(format!("{name}/linear_1"), &[format!("{source}.output")]);
        if !self.config.variant.is_gated {
            return self.add_linear(format!("{name}/linear_0"), &[format!("{source}.input")]);
        }
        let (shape, values) = self.parameters[&format!("{source}.input.weight")].clone();
        for (layer, half) in
            ["linear_0", "linear_0_noact"].iter().zip(values.chunks(values.len() / 2))
        {
            self.variables.push(Variable {
                name: format!("{name}/{layer}/weight"),
                shape: vec![shape[0] / 2, shape[1]],
                data_type: DataType::F32,
                parts: vec![bytemuck::cast_slice(half).into()],
            });
        }
    }

    fn write_file(&self, path: &Path) -> Result<()> {
        let file = &mut BufWriter::new(File::create(path)?);
        write_count(file, BINARY_VERSION as usize)?;
        write_string(file, SPEC_NAME)?;
        write_count(file, SPEC_REVISION as usize)?;
        write_count(file, self.variables.len())?;
        for Variable { name, shape, data_type, parts } in &self.variables {
            write_string(file, name)?;
            file.write_all(&[shape.len() as u8])?;
            shape.iter().try_for_each(|&size| write_count(file, size))?;
            file.write_all(&[*data_type as u8])?;
            write_count(file, parts.iter().map(|part| part.len()).sum())?;
            parts.iter().try_for_each(|part| file.write_all(part))?;
        }
        write_count(file, self.aliases.len())?;
        self.aliases.iter().flatten().try_for_each(|name| write_string(file, name))?;
        Ok(file.flush()?)
    }
}

fn write_count(file: &mut impl Write, count: usize) -> Result<()> {
    ensure!(
        count <= u32::MAX as usize,
        "a tensor of {count} bytes exceeds CTranslate2's limit of 4 GB"
    );
    Ok(file.write_all(&(count as u32).to_le_bytes())?)
}

/// Its length counts a closing NUL.
fn write_string(file: &mut impl Write, text: &str) -> Result<()> {
    Ok(file.write_all(&[&(text.len() as u16 + 1).to_le_bytes(), text.as_bytes(), &[0]].concat())?)
}
