//! The one definition of a word and of a sentence, for every script.

mod script;
mod sentences;
mod words;

pub(crate) use script::is_unspaced;
pub use script::{contains_unspaced_script, is_ideograph, is_word_separator};
pub use sentences::{get_sentence_separator, split_sentences};
pub use words::{count_words, split_words};
