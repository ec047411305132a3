//! Writes scalars as a TensorBoard event file: protocol buffers in TensorFlow's TFRecord framing.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use prost::Message;

/// The fields of `tensorflow.Event` that scalars need.
#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

pub struct EventWriter(File);

impl EventWriter {
    /// Creates a new file in `directory`. TensorBoard reads a directory's files in the order of their names.
    pub fn create(directory: &Path) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let name = format!("events.out.tfevents.{:.6}.torna", get_wall_time());
        let mut writer = Self(File::create(directory.join(name))?);
        let file_version = Some("brain.Event:2".into());
        writer.write_event(Event { file_version, ..Event::default() })?;
        Ok(writer)
    }

    pub fn write_scalars(
        &mut self,
        step: usize,
        scalars: impl Iterator<Item = (String, f64)>,
    ) -> io::Result<()> {
        let values = scalars.map(|(tag, value)| Scalar { tag, simple_value: Some(value as f32) });
        let summary = Some(Summary { values: values.collect() });
        self.write_event(Event { step: step as i64, summary, ..Event::default() })
    }

    fn write_event(&mut self, event: Event) -> io::Result<()> {
        let data = Event { wall_time: get_wall_time(), ..event }.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        let record = [&length[..], &compute_checksum(&length), &data, &compute_checksum(&data)];
        self.0.write_all(&record.concat())
    }
}

/// TFRecord's masked CRC-32C.
fn compute_checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn get_wall_time() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
