//! Reads string columns of a Parquet file, a batch of rows at a time. Other columns are not decoded.

use std::fs::File;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parquet::basic::Type;
use parquet::column::reader::{ColumnReaderImpl, get_typed_column_reader};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};

use super::columns::{TableOptions, describe_columns, describe_unset_columns};
use super::files::InputFile;
use super::format::INCOMPLETE;
use super::sink::Record;

const BATCH_ROW_COUNT: usize = 4096;

/// A record's `line` is its row's number, counted from 1.
pub fn read_rows(
    options: &TableOptions,
    file: &InputFile,
    mut emit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let name = &file.display_name;
    let reader = SerializedFileReader::new(File::open(&file.path)?).map_err(|error| {
        anyhow!(
            "{name} is not a whole Parquet file ({error}). \
             Fetch it again, or unpack it if it is in an archive"
        )
    })?;
    let indices = find_indices(options, &reader).with_context(|| name.clone())?;
    let indices = &indices[..options.get_columns().len()];
    let mut line = 0;
    for group_index in 0..reader.num_row_groups() {
        let describe_damage =
            || format!("{name}: row group {group_index} is damaged. Fetch it again");
        let group = reader.get_row_group(group_index).with_context(describe_damage)?;
        let columns = indices.iter().map(|&index| StringColumn::open(&*group, index));
        let mut columns = columns.collect::<Result<Vec<_>>>().with_context(describe_damage)?;
        let mut remaining_count = usize::try_from(group.metadata().num_rows())?;
        while remaining_count > 0 {
            let row_count = remaining_count.min(BATCH_ROW_COUNT);
            remaining_count -= row_count;
            let batches = columns.iter_mut().map(|column| column.read_batch(row_count));
            let batches = batches.collect::<Result<Vec<_>>>().with_context(describe_damage)?;
            for row_index in 0..row_count {
                line += 1;
                let mut record = Record { line, sides: [""; 2], drop_rule: None };
                for (side, batch) in record.sides.iter_mut().zip(&batches) {
                    match &batch[row_index] {
                        Some(value) => {
                            *side = str::from_utf8(value.data()).with_context(|| {
                                format!("{name}, row {line}: a value is not UTF-8 text")
                            })?;
                        }
                        None => record.drop_rule = Some(INCOMPLETE),
                    }
                }
                emit(record)?;
            }
        }
    }
    Ok(())
}

fn find_indices(options: &TableOptions, reader: &impl FileReader) -> Result<[usize; 2]> {
    let columns = reader.metadata().file_metadata().schema_descr().columns();
    let names: Vec<_> = columns.iter().map(|column| column.path().string()).collect();
    let indices = options.resolve_indices(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let indices = indices.map_err(anyhow::Error::msg)?;
    let indices = indices.with_context(|| describe_unset_columns(&names))?;
    for index in indices {
        let Some(column) = columns.get(index) else {
            bail!("there is no column {}. {}", index + 1, describe_columns(&names));
        };
        let (name, physical_type) = (&names[index], column.physical_type());
        ensure!(
            column.max_rep_level() == 0,
            "the column `{name}` is inside a list, so a row has any number of values. \
             Flatten it first, for example with pandas' `explode`"
        );
        ensure!(
            physical_type == Type::BYTE_ARRAY,
            "the column `{name}` holds {physical_type}, not strings. {}",
            describe_columns(&names)
        );
    }
    Ok(indices)
}

/// One column of one row group.
struct StringColumn {
    reader: ColumnReaderImpl<ByteArrayType>,
    /// The definition level of a value that is not null. It is 0 if none can be.
    max_level: i16,
}

impl StringColumn {
    fn open(group: &dyn RowGroupReader, index: usize) -> Result<Self> {
        let max_level = group.metadata().schema_descr().column(index).max_def_level();
        Ok(Self { reader: get_typed_column_reader(group.get_column_reader(index)?), max_level })
    }

    /// The next `row_count` values, with `None` for a null.
    fn read_batch(&mut self, row_count: usize) -> Result<Vec<Option<ByteArray>>> {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        let (actual_count, ..) =
            self.reader.read_records(row_count, Some(&mut levels), None, &mut values)?;
        ensure!(actual_count == row_count, "expected {row_count} values, found {actual_count}");
        levels.resize(row_count, self.max_level);
        let mut values = values.into_iter();
        let take_value = |level| if level == self.max_level { values.next() } else { None };
        Ok(levels.into_iter().map(take_value).collect())
    }
}
