//! The sufficient statistics of a translation, as a matrix with one row a line.

pub struct Statistics {
    column_count: usize,
    values: Vec<u32>,
}

impl Statistics {
    /// `values` holds the rows in order, each of `column_count` values.
    pub fn new(column_count: usize, values: Vec<u32>) -> Self {
        Self { column_count, values }
    }

    pub fn iter_rows(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        self.values.chunks_exact(self.column_count)
    }

    #[inline]
    pub fn get_row(&self, line_index: usize) -> &[u32] {
        &self.values[line_index * self.column_count..][..self.column_count]
    }

    pub(crate) fn iter_rows_mut(&mut self) -> impl Iterator<Item = &mut [u32]> {
        self.values.chunks_exact_mut(self.column_count)
    }

    pub fn get_line_count(&self) -> usize {
        self.values.len() / self.column_count
    }

    pub fn compute_totals(&self) -> Vec<u32> {
        sum_rows(self.column_count, self.iter_rows())
    }
}

/// Adds `rows` column by column.
pub fn sum_rows<'a>(column_count: usize, rows: impl IntoIterator<Item = &'a [u32]>) -> Vec<u32> {
    let mut totals = vec![0u32; column_count];
    for row in rows {
        for (total, count) in totals.iter_mut().zip(row) {
            *total = total.wrapping_add(*count);
        }
    }
    totals
}
