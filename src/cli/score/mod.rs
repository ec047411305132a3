//! `torna score`: sacreBLEU's common command line, on the same code as the `score` and `compare` stages.
//! It needs no spec and no cache, so it can end a shell pipe.

mod input;
mod print;

use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use torna_eval::comparison::{self, Comparison, Run, Sampling, SystemRuns, TestSet};
use torna_metrics::{MetricName, Scorer, Settings, TerTokenization, Tokenization};
use torna_text::Encoding;

use crate::spec::SpecError;

#[derive(clap::Args)]
#[command(
    after_help = "sacreBLEU's short flags work too: -nr, -sh, -nc, -tok, -lc, -sv, -cc, -cw, -sl, -ci, -cin, -pbs, -pbsn, -par and -parn."
)]
pub struct Args {
    /// Reference files, one for each reference
    #[arg(required = true, value_name = "REFERENCE")]
    references: Vec<PathBuf>,
    /// The translation, if not standard input. Several files, or tab-separated columns of standard input, make a
    /// table with the first as baseline
    #[arg(long, short, num_args = 1.., value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Split the one reference file at tabs into this many references
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    num_refs: u16,
    /// The language pair, such as en-zh. The targets zh, ja and ko select the tokenisations zh, ja-mecab and ko-mecab
    #[arg(long, short, value_name = "SOURCE-TARGET")]
    language_pair: Option<String>,
    /// The encoding of the references and translations
    #[arg(long, short, default_value = "utf-8", value_parser = input::parse_encoding)]
    encoding: &'static Encoding,
    /// Which metrics to compute
    #[arg(long, short, num_args = 1.., value_delimiter = ',', default_value = "bleu")]
    metrics: Vec<MetricName>,
    /// Print only the scores
    #[arg(long, short = 'b')]
    score_only: bool,
    /// Abbreviate the signatures, except in JSON
    #[arg(long)]
    short: bool,
    /// How many decimals to print
    #[arg(long, short, default_value_t = 1)]
    width: u8,
    /// The output's format [default: json for one translation, text for a table or for sentences]
    #[arg(long, short)]
    format: Option<Format>,
    /// Score each line on its own
    #[arg(long, conflicts_with_all = ["confidence", "paired_bs", "paired_ar"])]
    sentence_level: bool,
    /// Add 95% intervals, by bootstrap
    #[arg(long)]
    confidence: bool,
    /// Test each translation against the first, by paired bootstrap
    #[arg(long)]
    paired_bs: bool,
    /// How many bootstrap samples to draw
    #[arg(long, alias = "confidence-n", value_name = "N", default_value_t = comparison::DEFAULT_BOOTSTRAP_SAMPLES, value_parser = value_parser!(u32).range(1..=100_000))]
    paired_bs_n: u32,
    /// Test each translation against the first, by approximate randomisation
    #[arg(long)]
    paired_ar: bool,
    /// How many randomisation trials to make
    #[arg(long, value_name = "N", default_value_t = comparison::DEFAULT_RANDOMISATION_TRIALS, value_parser = value_parser!(u32).range(1..=100_000))]
    paired_ar_n: u32,
    /// The seed of the resampling
    #[arg(long, default_value_t = comparison::DEFAULT_SEED)]
    seed: u64,
    /// Print no warnings
    #[arg(long, short, overrides_with = "quiet")]
    quiet: bool,
    #[command(flatten)]
    _ignored_flags: IgnoredFlags,
    #[command(flatten)]
    settings: Settings,
    /// A SentencePiece model file, which turns BLEU into spBLEU
    #[arg(long, value_name = "FILE")]
    spm_model: Option<PathBuf>,
}

/// sacreBLEU's flags that have no effect here, accepted so that scripts written for it run.
#[derive(clap::Args)]
struct IgnoredFlags {
    #[arg(long, hide = true)]
    force: bool,
    #[arg(long, hide = true)]
    no_color: bool,
    #[arg(long, short = 'j', hide = true)]
    paired_jobs: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Json,
    Text,
    Markdown,
    Csv,
    Latex,
}

/// sacreBLEU's flags of one dash and several letters, which clap would read as several flags.
const SHORT_FLAGS: [(&str, &str); 15] = [
    ("-nr", "--num-refs"),
    ("-sh", "--short"),
    ("-nc", "--no-color"),
    ("-tok", "--tokenize"),
    ("-lc", "--lowercase"),
    ("-sv", "--smooth-value"),
    ("-cc", "--chrf-char-order"),
    ("-cw", "--chrf-word-order"),
    ("-sl", "--sentence-level"),
    ("-ci", "--confidence"),
    ("-cin", "--confidence-n"),
    ("-pbs", "--paired-bs"),
    ("-pbsn", "--paired-bs-n"),
    ("-par", "--paired-ar"),
    ("-parn", "--paired-ar-n"),
];

/// The program's arguments, with those flags in their long form if the command is `score`.
pub fn expand_long_flags(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = arguments.collect();
    if arguments.get(1).is_some_and(|command| command == "score") {
        for argument in arguments.iter_mut().take_while(|argument| *argument != "--") {
            let text = argument.to_str().unwrap_or_default();
            let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
            if let Some((_, long)) = SHORT_FLAGS.iter().find(|(short, _)| flag == *short) {
                *argument = format!("{long}{value}").into();
            }
        }
    }
    arguments
}

pub fn run(mut args: Args) -> Result<()> {
    args.validate()?;
    args.resolve_settings()?;
    let references = args.read_references()?;
    let scorer =
        Scorer::new(&args.metrics, &args.settings, args.spm_model.as_deref(), &references)?;
    scorer.get_warnings().iter().for_each(|warning| args.print_warning(warning));
    let references = scorer.prepare_references(references)?;
    let systems = args.read_systems()?.map(|system| {
        let (label, hypotheses) = system?;
        let statistics = scorer.compute_statistics(&hypotheses, &references)?;
        let run = Run { seed: None, split_index: 0, statistics, length_group_indices: Vec::new() };
        Ok(SystemRuns { labels: vec![label], runs: vec![run] })
    });
    let test_set = TestSet {
        systems: systems.collect::<Result<_>>()?,
        baseline_index: 0,
        reference_count: references.get_texts().len(),
        splits: vec![&references.get_texts()[0]],
    };
    args.validate_system_count(test_set.systems.len())?;

    let mut out = BufWriter::new(io::stdout().lock());
    let statistics = &test_set.systems[0].runs[0].statistics;
    if args.sentence_level {
        args.print_sentences(&scorer, statistics, test_set.reference_count, &mut out)?;
        return Ok(out.flush()?);
    }
    let mut comparison = Comparison::new(vec!["system".into()], Vec::new());
    comparison.add_test_set(&scorer, &test_set, args.get_sampling());
    if let Some(explanation) = comparison.explain_missing_tests() {
        args.print_warning(&explanation);
    }
    if args.is_table_output(test_set.systems.len()) {
        args.print_table(comparison, &mut out)?;
    } else {
        let row = &comparison.rows[0];
        let sampling_signature =
            row.coverage.map_or_default(|_| args.get_sampling().format_signature());
        let scores = scorer.compute_scores(
            &statistics.compute_totals(),
            test_set.reference_count,
            &sampling_signature,
        );
        args.print_scores(
            scores.iter().zip(row.scores.iter().map(|estimate| estimate.interval)),
            &mut out,
        )?;
    }
    Ok(out.flush()?)
}

fn reject<T>(message: &str) -> Result<T, SpecError> {
    Err(SpecError::usage(message))
}

impl Args {
    fn validate(&self) -> Result<(), SpecError> {
        if let Err(problem) = self.settings.check_spm(self.spm_model.is_some()) {
            return reject(&format!("{problem}; for spBLEU, pass only `--spm-model FILE`"));
        }
        if self.settings.smooth_value.is_some_and(|value| !(value.is_finite() && value >= 0.0)) {
            return reject("`--smooth-value` must be a number, zero or more");
        }
        if self.num_refs > 1 && self.references.len() > 1 {
            return reject(
                "`--num-refs` splits one reference file at tabs, so it takes exactly one file",
            );
        }
        if self.input.is_empty() && io::stdin().is_terminal() {
            return reject(
                "there is no translation to score; pipe one in, or name its file with `-i`",
            );
        }
        Ok(())
    }

    fn validate_system_count(&self, system_count: usize) -> Result<(), SpecError> {
        if self.has_paired_test() && system_count < 2 {
            return reject(
                "a paired test needs at least two translations, as in `-i baseline.txt new.txt`",
            );
        }
        if self.sentence_level && self.is_table_output(system_count) {
            return reject("`--sentence-level` takes one translation, and prints text or JSON");
        }
        Ok(())
    }

    /// Derives the settings that other flags imply.
    fn resolve_settings(&mut self) -> Result<(), SpecError> {
        let settings = &mut self.settings;
        settings.effective_order = self.sentence_level;
        if let Some(pair) = &self.language_pair {
            let Some(target_language) = pair.split('-').nth(1) else {
                return reject(&format!(
                    "`--language-pair` is `{pair}`, but must be SOURCE-TARGET, as in `en-zh`"
                ));
            };
            if settings.tokenize == Tokenization::Auto && self.spm_model.is_none() {
                settings.tokenize = match target_language {
                    "zh" => Tokenization::Zh,
                    "ja" => Tokenization::JaMecab,
                    "ko" => Tokenization::KoMecab,
                    _ => Tokenization::Auto,
                };
            }
        }
        // A command line that selects one of sacreBLEU's tokenisations gets sacreBLEU's TER too.
        if settings.tokenize != Tokenization::Auto && settings.ter_tokenize == TerTokenization::Auto
        {
            settings.ter_tokenize = TerTokenization::Tercom;
        }
        Ok(())
    }

    fn print_warning(&self, message: &str) {
        if !self.quiet {
            tracing::warn!("{message}");
        }
    }

    fn has_paired_test(&self) -> bool {
        self.paired_bs || self.paired_ar
    }

    fn is_table_output(&self, system_count: usize) -> bool {
        system_count > 1
            || matches!(self.format, Some(Format::Markdown | Format::Csv | Format::Latex))
    }

    fn get_sampling(&self) -> Sampling {
        Sampling {
            bootstrap_samples: if self.confidence || self.paired_bs { self.paired_bs_n } else { 0 },
            randomisation_trials: if self.paired_ar { self.paired_ar_n } else { 0 },
            seed: self.seed,
        }
    }
}
