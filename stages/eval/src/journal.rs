//! The scores of a search's finished trials, kept in its work directory.
//! The search is seeded, so replaying them restores an interrupted one.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// The suffix is the format's version: one score a line.
const FILE_NAME: &str = "scores1";

pub struct Journal {
    file: File,
    saved_scores: std::vec::IntoIter<f64>,
}

impl Journal {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).append(true).create(true).open(directory.join(FILE_NAME))?;
        let (text, mut valid_length) = (io::read_to_string(&file).unwrap_or_default(), 0);
        // A kill may have truncated the last line.
        let saved_scores = text.split_inclusive('\n').map_while(|line| {
            let score = line.strip_suffix('\n')?.parse().ok()?;
            valid_length += line.len() as u64;
            Some(score)
        });
        let saved_scores = saved_scores.collect::<Vec<f64>>().into_iter();
        file.set_len(valid_length)?;
        Ok(Self { file, saved_scores })
    }

    /// The number of saved scores that have not been replayed.
    pub fn count_pending(&self) -> usize {
        self.saved_scores.len()
    }

    /// The next trial's score: a saved one, or else the result of `compute`.
    pub fn replay_or_compute(&mut self, compute: impl FnOnce() -> f64) -> io::Result<f64> {
        if let Some(score) = self.saved_scores.next() {
            return Ok(score);
        }
        let score = compute();
        self.file.write_all(format!("{score}\n").as_bytes())?;
        Ok(score)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncated_line_is_computed_again() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(FILE_NAME), "0.1\n2").unwrap();
        for computed in [25.5, 99.0] {
            let mut journal = Journal::open(directory.path()).unwrap();
            assert_eq!(
                [(); 2].map(|()| journal.replay_or_compute(|| computed).unwrap()),
                [0.1, 25.5]
            );
        }
    }
}
