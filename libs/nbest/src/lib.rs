//! Stored n-best lists, and the weights and final score by which every stage ranks them.
//! A list is JSON Lines: line N holds the hypotheses of source line N, so shards simply concatenate.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;

/// One translation of a line. Scores are natural-log probabilities, summed over tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hypothesis {
    pub text: String,
    /// t: its tokens, with the closing `</s>`.
    pub length: u32,
    /// D = log P(target | source).
    pub direct: f32,
    /// C = log P(source | target).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<f32>,
    /// L = log P(target).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lm: Option<f32>,
}

/// The hypotheses of one source line, best first. A blank line may have none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// s: the source's tokens, with the closing `</s>`.
    pub source_length: u32,
    pub hypotheses: Vec<Hypothesis>,
}

impl Entry {
    /// Writes the entry as one line of a list.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&serialize_versioned(self))
    }

    /// The index of the hypothesis that `weights` rank first; the earliest wins a tie.
    pub fn best(&self, weights: &Weights) -> Option<usize> {
        let scores =
            self.hypotheses.iter().map(|hypothesis| weights.score(hypothesis, self.source_length));
        scores.enumerate().min_by(|(_, a), (_, b)| b.total_cmp(a)).map(|(index, _)| index)
    }

    /// The text of the best hypothesis, or an empty one if there is none.
    pub fn best_text(&self, weights: &Weights) -> &str {
        self.best(weights).map_or("", |index| &self.hypotheses[index].text)
    }
}

/// Streams the entries of a stored list.
pub fn read(path: &Path) -> Result<impl Iterator<Item = Result<Entry>> + use<>> {
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    Ok(BufReader::new(file).lines().zip(1..).map(move |(line, line_number)| {
        let entry = line.map_err(anyhow::Error::from).and_then(|line| deserialize_versioned(&line));
        entry.with_context(|| {
            format!("{name}, line {line_number}: not an n-best entry that this torna can read")
        })
    }))
}

/// How the three models' scores and the length make one final score.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weights {
    pub lenpen: f64,
    pub channel_weight: f64,
    pub lm_weight: f64,
}

impl Weights {
    /// The ranking of plain beam search.
    pub const fn direct(lenpen: f64) -> Self {
        Self { lenpen, channel_weight: 0.0, lm_weight: 0.0 }
    }

    /// (D + (t/s)(channel_weight * C + lm_weight * L)) / t^lenpen.
    pub fn final_score(
        &self,
        direct: f32,
        channel: f32,
        lm: f32,
        length: u32,
        source_length: u32,
    ) -> f64 {
        let (target_length, source_length) =
            (f64::from(length.max(1)), f64::from(source_length.max(1)));
        let weighted_sum =
            self.channel_weight * f64::from(channel) + self.lm_weight * f64::from(lm);
        (f64::from(direct) + target_length / source_length * weighted_sum)
            / target_length.powf(self.lenpen)
    }

    /// The final score of a stored hypothesis, in which a missing model's score counts as 0.
    pub fn score(&self, hypothesis: &Hypothesis, source_length: u32) -> f64 {
        let Hypothesis { direct, channel, lm, length, .. } = *hypothesis;
        self.final_score(direct, channel.unwrap_or(0.0), lm.unwrap_or(0.0), length, source_length)
    }
}

/// The result of `tune`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuned {
    #[serde(flatten)]
    pub weights: Weights,
    /// The best length penalty with both other weights at zero: the one for `translate`.
    pub direct_lenpen: f64,
}

impl Tuned {
    pub fn load(path: &Path) -> Result<Self> {
        let tuned = fs::read_to_string(path)
            .map_err(anyhow::Error::from)
            .and_then(|json| deserialize_versioned(&json));
        tuned.with_context(|| format!("cannot read {} as the result of `tune`", path.display()))
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, serialize_versioned(self))
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

fn serialize_versioned(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(&Versioned { version: FORMAT_VERSION, value })
        .expect("plain data serialises");
    line.push(b'\n');
    line
}

fn deserialize_versioned<T: DeserializeOwned>(json: &str) -> Result<T> {
    let Versioned { version, value } = serde_json::from_str(json)?;
    ensure!(
        version == FORMAT_VERSION,
        "unsupported format version {version}; expected {FORMAT_VERSION}"
    );
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_entry() -> Entry {
        let build_hypothesis = |text: &str, length, direct, channel, lm| Hypothesis {
            text: text.into(),
            length,
            direct,
            channel,
            lm,
        };
        let hypotheses = vec![
            build_hypothesis("short", 2, -1.0, Some(-12.0), Some(-3.0)),
            build_hypothesis("a \"faithful\"\tone", 4, -3.0, Some(-2.0), Some(-6.0)),
            build_hypothesis("tied with the first", 2, -1.0, Some(-12.0), Some(-3.0)),
        ];
        Entry { source_length: 8, hypotheses }
    }

    #[test]
    fn the_final_score_follows_the_formula() {
        let weights = Weights { lenpen: 0.5, channel_weight: 1.0, lm_weight: 0.5 };
        assert_eq!(
            weights.score(&build_entry().hypotheses[1], 8),
            (-3.0 + 0.5 * (-2.0 - 3.0)) / 2.0
        );
        assert_eq!(build_entry().best(&weights), Some(1));
        assert_eq!(build_entry().best(&Weights::direct(1.0)), Some(0));
    }

    #[test]
    fn an_entry_is_one_versioned_line() {
        let line = String::from_utf8(serialize_versioned(&build_entry())).unwrap();
        let expected_start = r#"{"version":1,"source_length":8,"hypotheses":[{"text":"short","length":2,"direct":-1.0,"channel":-12.0,"lm":-3.0},"#;
        assert!(line.starts_with(expected_start));
        assert_eq!(line.lines().count(), 1);
        assert_eq!(deserialize_versioned::<Entry>(&line).unwrap(), build_entry());
        assert!(
            deserialize_versioned::<Entry>(&line.replace("\"version\":1", "\"version\":2"))
                .is_err()
        );
    }
}
