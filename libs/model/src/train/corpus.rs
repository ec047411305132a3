//! A training corpus in memory, at two bytes a token.

use crate::MAX_TOKENS;

/// Marks an id too large for two bytes; its high and low halves follow.
const WIDE: u16 = u16::MAX;

/// Pairs of token ids without EOS. A language model's sources are empty.
#[derive(Default)]
pub struct Corpus {
    codes: Vec<u16>,
    /// Where each pair's codes start: its source's, then its target's.
    starts: Vec<usize>,
    lengths: Vec<[u16; 2]>,
}

impl Corpus {
    /// Neither side may have more than [`MAX_TOKENS`].
    pub fn push(&mut self, source: &[u32], target: &[u32]) {
        assert!(source.len().max(target.len()) <= MAX_TOKENS);
        self.starts.push(self.codes.len());
        self.lengths.push([source.len() as u16, target.len() as u16]);
        for &id in source.iter().chain(target) {
            match u16::try_from(id) {
                Ok(code) if code != WIDE => self.codes.push(code),
                _ => self.codes.extend([WIDE, (id >> 16) as u16, id as u16]),
            }
        }
    }

    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// The tokens of each pair's longer side with its EOS, which is what a batch counts.
    pub fn count_tokens(&self) -> u64 {
        self.lengths.iter().map(|[source, target]| u64::from(*source.max(target)) + 1).sum()
    }

    /// The token count of the longest line.
    pub(super) fn get_max_length(&self) -> usize {
        self.lengths.as_flattened().iter().max().map_or(0, |&length| length.into())
    }

    pub(super) fn get_example(&self, pair: u32) -> Example {
        let mut codes =
            self.codes[self.starts[pair as usize]..].iter().map(|&code| u32::from(code));
        let mut ids = std::iter::from_fn(|| match codes.next()? {
            code if code == u32::from(WIDE) => Some(codes.next()? << 16 | codes.next()?),
            code => Some(code),
        });
        self.lengths[pair as usize].map(|length| ids.by_ref().take(length.into()).collect())
    }
}

/// A source and a target, without EOS.
pub type Example = [Vec<u32>; 2];

/// The rows that the source and the target take in a batch.
pub fn count_rows(example: &Example) -> [usize; 2] {
    example.each_ref().map(|tokens| tokens.len() + 1)
}

pub fn count_labels<'a>(examples: impl IntoIterator<Item = &'a Example>) -> usize {
    examples.into_iter().map(|example| count_rows(example)[1]).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_of_any_size_come_back() {
        let mut corpus = Corpus::default();
        corpus.push(&[4, 65_534, 65_535], &[65_536, 9]);
        corpus.push(&[], &[1 << 20]);
        assert_eq!(corpus.get_example(0), [vec![4, 65_534, 65_535], vec![65_536, 9]]);
        assert_eq!(corpus.get_example(1), [vec![], vec![1 << 20]]);
    }
}
