//! The integer arrays that a GPU's kernels read, and their upload in one piece.

use cubecl::client::Client;
use torna_gpu_kernels::{Matrix as Buffer, attention, embedding};

use super::{GpuCopy, IndexArray};

/// Each array starts at a multiple of this many elements, so that it can be bound on its own.
const ALIGNMENT: usize = 64;

impl<'a> IndexArray<'a> {
    /// Its buffer, which is uploaded now unless [`upload_together`] did that.
    pub fn get_buffer(self, client: &Client) -> &'a Buffer {
        self.get_copy().get_or_init(|| Buffer::upload_indices(client, &self.list_values()))
    }

    fn get_copy(self) -> &'a GpuCopy {
        match self {
            Self::Values(indices) => &indices.on_gpu,
            Self::TokenGroups(indices) => &indices.groups_on_gpu,
            Self::KeyRanges(layout) => &layout.ranges_on_gpu[0],
            Self::QueryRanges(layout) => &layout.ranges_on_gpu[1],
            Self::CacheRows(ancestry) => &ancestry.on_gpu,
        }
    }

    fn list_values(self) -> Vec<u32> {
        match self {
            Self::Values(indices) => indices.to_vec(),
            Self::TokenGroups(indices) => embedding::group_rows_by_token(indices),
            Self::KeyRanges(layout) => {
                attention::list_key_ranges(&layout.segments, layout.is_causal)
            }
            Self::QueryRanges(layout) => {
                attention::list_query_ranges(&layout.segments, layout.is_causal)
            }
            Self::CacheRows(ancestry) => {
                // In the cache, each step's rows follow those of the steps before it.
                let counts = ancestry.row_counts.iter().map(|&count| count as u32);
                let first_rows =
                    counts.scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
                let first_rows: Vec<_> = first_rows.collect();
                let rows = ancestry.histories.iter().zip(first_rows.iter().cycle());
                rows.map(|(row, first_row)| row + first_row).collect()
            }
        }
    }
}

pub fn upload_together(client: &Client, arrays: &[IndexArray]) {
    let (mut values, mut parts) = (Vec::new(), Vec::new());
    for array in arrays.iter().filter(|array| array.get_copy().get().is_none()) {
        let start = values.len();
        values.extend(array.list_values());
        parts.push((array.get_copy(), start, values.len() - start));
        values.resize(values.len().next_multiple_of(ALIGNMENT), 0);
    }
    let buffer = Buffer::upload_indices(client, &values);
    for (copy, start, length) in parts {
        copy.get_or_init(|| buffer.create_view(start, [1, length]));
    }
}
