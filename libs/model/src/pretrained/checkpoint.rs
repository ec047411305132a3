//! A published model's weights: safetensors or PyTorch files, whole or in shards. No code in a file is run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use pytorch_reader::{DType, PytorchReader};
use serde::Deserialize;

use super::get_part_shape;
use crate::parameters::ParameterSpec;
use crate::tensor_file::{TensorFile, check_finite};

/// Finds one of a model's files by its name, or returns `None` if the model has no such file.
pub type FindFile<'a> = dyn FnMut(&str) -> Result<Option<PathBuf>> + 'a;

/// In order of preference.
const FILE_NAMES: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

/// The names and paths of the files that hold the weights.
pub fn locate_weight_files(find_file: &mut FindFile) -> Result<Vec<(String, PathBuf)>> {
    for name in FILE_NAMES {
        if let Some(path) = find_file(name)? {
            return Ok(vec![(name.into(), path)]);
        }
        if let Some(path) = find_file(&format!("{name}.index.json"))? {
            let index: ShardIndex = serde_json::from_slice(&std::fs::read(&path)?)
                .with_context(|| format!("cannot read {}", path.display()))?;
            let locate_shard = |shard: String| {
                ensure!(!shard.contains('/'), "the shard `{shard}` is not beside its index");
                let path =
                    find_file(&shard)?.with_context(|| format!("its shard {shard} is missing"))?;
                Ok((shard, path))
            };
            return BTreeSet::from_iter(index.weight_map.into_values())
                .into_iter()
                .map(locate_shard)
                .collect();
        }
    }
    bail!("it has neither {} nor {}, whole or in shards", FILE_NAMES[0], FILE_NAMES[1])
}

enum Shard {
    Safetensors(TensorFile),
    Pytorch(PytorchReader),
}

pub struct Checkpoint {
    shards: Vec<Shard>,
    /// Each tensor's shard and stored name, by its name without the `model.` that some exports omit.
    tensors: HashMap<String, (usize, String)>,
}

/// A large table, of which only some rows are needed. A safetensors file is read in place.
pub enum RowSource {
    File(TensorFile, String),
    Memory(Vec<f32>),
}

impl RowSource {
    pub fn read_values(&self, range: Range<usize>) -> Result<Vec<f32>> {
        match self {
            Self::File(file, name) => file.read_part(name, range),
            Self::Memory(values) => {
                Ok(values.get(range).context("its word embeddings have too few rows")?.into())
            }
        }
    }
}

fn strip_model_prefix(name: &str) -> &str {
    name.strip_prefix("model.").unwrap_or(name)
}

impl Checkpoint {
    /// `files` are from [`locate_weight_files`].
    pub fn open(files: &[(String, PathBuf)]) -> Result<Self> {
        let (mut shards, mut tensors) = (Vec::new(), HashMap::new());
        for (index, (file_name, path)) in files.iter().enumerate() {
            let (names, shard) = if file_name.ends_with(".safetensors") {
                let file = TensorFile::open(path)?;
                (file.list_names(), Shard::Safetensors(file))
            } else {
                let reader =
                    PytorchReader::new(path).with_context(|| format!("cannot read {file_name}"))?;
                (reader.tensors().keys().cloned().collect(), Shard::Pytorch(reader))
            };
            tensors.extend(
                names.into_iter().map(|name| (strip_model_prefix(&name).into(), (index, name))),
            );
            shards.push(shard);
        }
        Ok(Self { shards, tensors })
    }

    /// A PyTorch Lightning checkpoint, whose weights are under `state_dict`.
    pub(crate) fn open_lightning(path: &Path) -> Result<Self> {
        let reader = PytorchReader::with_top_level_key(path, "state_dict")
            .with_context(|| format!("cannot read {}", path.display()))?;
        let tensors =
            reader.tensors().keys().map(|name| (name.clone(), (0, name.clone()))).collect();
        Ok(Self { shards: vec![Shard::Pytorch(reader)], tensors })
    }

    pub(crate) fn into_row_source(mut self, name: &str) -> Result<RowSource> {
        match self.tensors.get(name).cloned() {
            Some((index, stored_name)) if matches!(self.shards[index], Shard::Safetensors(_)) => {
                let Shard::Safetensors(file) = self.shards.swap_remove(index) else {
                    unreachable!()
                };
                Ok(RowSource::File(file, stored_name))
            }
            _ => self.read_any_shape(name).map(RowSource::Memory),
        }
    }

    /// The parameter `spec`, from the tensors `names`, which are concatenated along their first dimension.
    pub(crate) fn read_parts(&self, names: &[String], spec: &ParameterSpec) -> Result<Vec<f32>> {
        let shape = get_part_shape(spec, names.len());
        let mut values = self.read(&names[0], &shape)?;
        for name in &names[1..] {
            values.extend(self.read(name, &shape)?);
        }
        Ok(values)
    }

    pub(super) fn count_tensors(&self) -> usize {
        self.tensors.len()
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(strip_model_prefix(name))
    }

    /// Dimensions of size 1 are not compared.
    pub(crate) fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let (actual, values) = self.read_tensor(name)?;
        let squeeze =
            |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
        ensure!(
            squeeze(&actual) == squeeze(shape),
            "`{name}` has the shape {actual:?}, but its config.json gives {shape:?}"
        );
        Ok(values)
    }

    pub(crate) fn read_any_shape(&self, name: &str) -> Result<Vec<f32>> {
        Ok(self.read_tensor(name)?.1)
    }

    fn read_tensor(&self, name: &str) -> Result<(Vec<usize>, Vec<f32>)> {
        let (index, name) = self
            .tensors
            .get(strip_model_prefix(name))
            .with_context(|| format!("its weights have no tensor `{name}`"))?;
        match &self.shards[*index] {
            Shard::Safetensors(file) => {
                let shape = file.get_shape(name)?;
                Ok((shape.into(), file.read_finite(name, shape)?))
            }
            Shard::Pytorch(reader) => {
                let tensor = reader.get(name).expect("the file listed this name");
                let bytes = tensor.read()?;
                let halves = bytes.as_chunks().0.iter().copied();
                let values = match tensor.dtype() {
                    DType::F32 => bytemuck::pod_collect_to_vec(&bytes),
                    DType::F16 => halves.map(|half| f16::from_le_bytes(half).into()).collect(),
                    DType::BF16 => halves.map(|half| bf16::from_le_bytes(half).into()).collect(),
                    other => bail!("`{name}` holds {other:?}; torna reads fp32, fp16 and bf16"),
                };
                Ok((tensor.shape().into(), check_finite(values, name, "its weights")?))
            }
        }
    }
}
