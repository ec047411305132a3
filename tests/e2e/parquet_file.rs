//! Writes small Parquet files with the layout of the hub's translation data sets.

use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

const SCHEMA: &str = "message pairs {
    required int64 id;
    optional group translation { optional binary es (STRING); optional binary an (STRING); }
}";

/// A file with the columns `id`, `translation.es` and `translation.an`. `None` is a null.
pub fn build_parquet(
    rows: &[[Option<&str>; 2]],
    rows_per_group: usize,
    compression: Compression,
) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(SCHEMA).unwrap());
    let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties).unwrap();
    for rows in rows.chunks(rows_per_group) {
        let mut group = file.next_row_group().unwrap();
        let mut ids = group.next_column().unwrap().unwrap();
        ids.typed::<Int64Type>().write_batch(&vec![0; rows.len()], None, None).unwrap();
        ids.close().unwrap();
        for side in 0..2 {
            let values: Vec<_> =
                rows.iter().filter_map(|row| row[side]).map(ByteArray::from).collect();
            let levels: Vec<_> =
                rows.iter().map(|row| 1 + i16::from(row[side].is_some())).collect();
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<ByteArrayType>().write_batch(&values, Some(&levels), None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}
