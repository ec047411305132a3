//! Safetensors files. Only what is asked for is read, so a large table costs no memory.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use rayon::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorView};

use crate::parameters::ParameterSpec;

pub const NOTE_KEY: &str = "torna";

/// A name, a shape and fp32 values.
pub type NamedTensor<'a> = (String, Vec<usize>, &'a [f32]);

pub fn name_tensors(
    specs: Vec<ParameterSpec>,
    weights: &[Vec<f32>],
) -> impl Iterator<Item = NamedTensor<'_>> {
    specs.into_iter().zip(weights).map(|(spec, values)| (spec.name, spec.shape, &values[..]))
}

/// Streams `tensors` to a file, with one optional key and value of metadata.
pub fn write_tensors<'a>(
    path: &Path,
    tensors: impl Iterator<Item = NamedTensor<'a>>,
    metadata: Option<(&str, String)>,
) -> Result<()> {
    let views = tensors.map(|(name, shape, values)| {
        Ok((name, TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values))?))
    });
    let metadata = metadata.map(|(key, value)| HashMap::from([(key.into(), value)]));
    let describe_error = || format!("cannot write {}", path.display());
    // The library replaces the file by one that only its owner can read.
    let permissions = File::create(path).with_context(describe_error)?.metadata()?.permissions();
    safetensors::serialize_to_file(views.collect::<Result<Vec<_>>>()?, metadata, path)
        .with_context(describe_error)?;
    Ok(std::fs::set_permissions(path, permissions)?)
}

pub struct TensorFile {
    name: String,
    file: File,
    data_start: u64,
    metadata: Metadata,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let (data_start, metadata) = read_header(&file)
            .with_context(|| format!("{name} is not a whole safetensors file"))?;
        Ok(Self { name, file, data_start, metadata })
    }

    pub fn get_note(&self) -> Option<&String> {
        self.metadata.metadata().as_ref()?.get(NOTE_KEY)
    }

    pub fn list_names(&self) -> Vec<String> {
        self.metadata.offset_keys()
    }

    pub fn get_shape(&self, name: &str) -> Result<&[usize]> {
        Ok(&self
            .metadata
            .info(name)
            .with_context(|| format!("{} has no tensor `{name}`", self.name))?
            .shape)
    }

    pub fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let actual = self.get_shape(name)?;
        ensure!(
            actual == shape,
            "in {}, `{name}` has the shape {actual:?}, not {shape:?}",
            self.name
        );
        self.read_part(name, 0..shape.iter().product())
    }

    /// As [`Self::read`], for weights, which no NaN or infinity may be among.
    pub fn read_finite(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let values = self.read(name, shape)?;
        check_finite(values, name, &self.name)
    }

    pub fn read_all(&self, specs: &[ParameterSpec]) -> Result<Vec<Vec<f32>>> {
        specs.par_iter().map(|spec| self.read_finite(&spec.name, &spec.shape)).collect()
    }

    /// Some of a tensor's values, counted row by row.
    pub fn read_part(&self, name: &str, part: Range<usize>) -> Result<Vec<f32>> {
        ensure!(
            part.end <= self.get_shape(name)?.iter().product(),
            "in {}, `{name}` has too few rows",
            self.name
        );
        let info = self.metadata.info(name).expect("it has a shape");
        let offset =
            self.data_start + (info.data_offsets.0 + part.start * info.dtype.bitsize() / 8) as u64;
        match info.dtype {
            Dtype::F32 => self.read_at::<f32>(offset, part.len()),
            Dtype::F16 => {
                Ok(self.read_at::<f16>(offset, part.len())?.into_iter().map(f32::from).collect())
            }
            Dtype::BF16 => {
                Ok(self.read_at::<bf16>(offset, part.len())?.into_iter().map(f32::from).collect())
            }
            other => {
                bail!("in {}, `{name}` holds {other:?}; torna reads fp32, fp16 and bf16", self.name)
            }
        }
    }

    fn read_at<T: bytemuck::Pod>(&self, offset: u64, count: usize) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(count);
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut values), offset)?;
        Ok(values)
    }
}

pub fn check_finite(values: Vec<f32>, name: &str, file_name: &str) -> Result<Vec<f32>> {
    // A fold, unlike a search, compiles to vector instructions.
    let is_finite = values.iter().fold(true, |is_finite, value| is_finite & value.is_finite());
    ensure!(
        is_finite,
        "in {file_name}, `{name}` holds NaN or infinite values; train or fetch the model again"
    );
    Ok(values)
}

fn read_header(file: &File) -> Result<(u64, Metadata)> {
    let (mut length, size) = ([0; 8], file.metadata()?.len());
    file.read_exact_at(&mut length, 0)?;
    let length = u64::from_le_bytes(length);
    ensure!(length < size, "its header is longer than it is");
    let mut header = vec![0; length as usize];
    file.read_exact_at(&mut header, 8)?;
    let metadata: Metadata = serde_json::from_slice(&header)?;
    ensure!(
        8 + length + metadata.data_len() as u64 == size,
        "its size is not what its header says"
    );
    Ok((8 + length, metadata))
}
