//! A COMET model around the tiny encoder, with its checkpoint in the layout that `torch.save` writes.

use std::io::{Cursor, Write};

use safetensors::SafeTensors;
use zip::write::SimpleFileOptions;

use crate::project::Project;
use crate::tiny_encoder::{DIM, generate_safetensors};

/// Writes the directory `name`. The project must have the tiny encoder in `encoder`.
pub fn add_model(project: &Project, name: &str, seed: u64) {
    let shapes = [
        ("layerwise_attention.gamma", vec![1]),
        ("layerwise_attention.scalar_parameters.0", vec![1]),
        ("layerwise_attention.scalar_parameters.1", vec![1]),
        ("estimator.ff.0.weight", vec![8, 6 * DIM]),
        ("estimator.ff.0.bias", vec![8]),
        ("estimator.ff.3.weight", vec![1, 8]),
        ("estimator.ff.3.bias", vec![1]),
    ];
    let head = generate_safetensors(&shapes.map(|(name, shape)| (name.into(), shape)), seed);
    let encoder = std::fs::read(project.path("encoder/model.safetensors")).unwrap();

    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add_file = |name: &str, bytes: &[u8]| {
        let options =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(format!("model/{name}"), options).unwrap();
        archive.write_all(bytes).unwrap();
    };
    let mut pickle = [b"\x80\x02}", &encode_text("state_dict")[..], b"}"].concat();
    for (prefix, bytes) in [("", head), ("encoder.model.", encoder)] {
        let mut tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
        tensors.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, tensor) in tensors {
            let name = format!("{prefix}{name}");
            add_file(&format!("data/{name}"), tensor.data());
            pickle.extend(encode_entry(&name, tensor.shape()));
        }
    }
    add_file("data.pkl", &[&pickle[..], b"s."].concat());
    add_file("version", b"3\n");

    let settings =
        "class_identifier: regression_metric\npretrained_model: ../encoder\nhidden_sizes: [8]\n";
    project.write(&format!("{name}/hparams.yaml"), settings);
    project
        .write(&format!("{name}/checkpoints/model.ckpt"), archive.finish().unwrap().into_inner());
}

fn encode_text(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

/// The pickle instructions that set `name` to a tensor whose storage has the same name.
fn encode_entry(name: &str, shape: &[usize]) -> Vec<u8> {
    let encode_numbers = |numbers: &[usize]| -> Vec<u8> {
        numbers
            .iter()
            .flat_map(|&number| [&b"J"[..], &(number as u32).to_le_bytes()].concat())
            .collect()
    };
    let strides = [&shape[1..], &[1]].concat();
    let parts: [&[u8]; _] = [
        &encode_text(name),
        b"ctorch._utils\n_rebuild_tensor_v2\n((",
        &encode_text("storage"),
        b"ctorch\nFloatStorage\n",
        &encode_text(name),
        &encode_text("cpu"),
        &encode_numbers(&[shape.iter().product()]),
        b"tQK\x00(",
        &encode_numbers(shape),
        b"t(",
        &encode_numbers(&strides),
        b"t\x89ccollections\nOrderedDict\n)RtRs",
    ];
    parts.concat()
}
