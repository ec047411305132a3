//! `torna translate`: standard input to standard output, on the same code as `translate` and `noisy_channel`.
//! Lines are translated as they arrive, so it also works interactively or in a pipeline.

use std::num::NonZeroUsize;
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::Result;
use torna_neural::decoding::{
    ChannelOptions, Decoder, DecoderConfig, DecodingMethod, DecodingStatistics, SamplingOptions,
    SearchOptions,
};
use torna_neural::device::run_on_device;
use torna_neural::pretrained::{LanguageOptions, fetch_hub_model};
use torna_text::Reader;

use crate::cli;
use crate::executor::DeviceChoice;
use crate::spec::SpecError;

#[derive(clap::Args)]
#[command(mut_group("ChannelOptions", |group| group.requires("channel")))]
#[command(mut_group("SamplingOptions", |group| group.requires("sample")))]
pub struct Args {
    /// A directory, such as results/experiment/model or one from transformers, or else OWNER/NAME on Hugging Face.
    /// Repeat it for an ensemble
    #[arg(long, short, required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// The text to translate, if not standard input
    #[arg(long, short, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The result of a `tune` stage, for the length penalty and the weights
    #[arg(long, value_name = "FILE", conflicts_with_all = ["lenpen", "channel_weight", "lm_weight"])]
    weights: Option<PathBuf>,
    #[command(flatten)]
    search_options: SearchOptions,
    /// Where the models run
    #[arg(long, value_enum, default_value = "auto")]
    device: DeviceChoice,
    /// How many threads to use [default: every core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The branch, tag or commit of a model on Hugging Face
    #[arg(long, default_value = "main", help_heading = PUBLISHED_HEADING)]
    revision: String,
    #[command(flatten, next_help_heading = PUBLISHED_HEADING)]
    languages: LanguageOptions,
    /// A code that a transformers model lacks, and the one that it starts as: arg_Latn=spa_Latn. It may be repeated
    #[arg(long, value_name = "NEW=EXISTING", value_parser = parse_code_pair, help_heading = PUBLISHED_HEADING)]
    added_language_codes: Vec<(String, String)>,
    /// A model of the opposite direction
    #[arg(long, value_name = "DIR", requires = "lm", conflicts_with = "sample", help_heading = CHANNEL_HEADING)]
    channel: Option<PathBuf>,
    /// A language model of the target language
    #[arg(long, value_name = "DIR", requires = "channel", help_heading = CHANNEL_HEADING)]
    lm: Option<PathBuf>,
    #[command(flatten, next_help_heading = CHANNEL_HEADING)]
    channel_options: ChannelOptions,
    /// Draw each token at random instead of searching
    #[arg(long, help_heading = SAMPLING_HEADING)]
    sample: bool,
    #[command(flatten, next_help_heading = SAMPLING_HEADING)]
    sampling_options: SamplingOptions,
}

const PUBLISHED_HEADING: &str = "Published models";
const CHANNEL_HEADING: &str = "Noisy-channel reranking";
const SAMPLING_HEADING: &str = "Sampling";

pub fn run(mut args: Args) -> Result<()> {
    args.device.check()?;
    for model in args.model.iter_mut().filter(|model| is_hub_name(model)) {
        *model = fetch_hub_model(&model.to_string_lossy(), &args.revision)
            .map_err(|error| SpecError::usage(format!("{error:#}")))?;
    }
    let mut directories = args.model.iter().chain(&args.channel).chain(&args.lm);
    if let Some(missing) = directories.find(|directory| !directory.exists()) {
        return Err(SpecError::usage(format!("there is no model at {}", missing.display()))
            .help("in a grid, a result's name ends in its axes: results/experiment/model@seed=1")
            .into());
    }
    rayon::ThreadPoolBuilder::new()
        .num_threads(args.threads.map_or(0, usize::from))
        .build_global()?;
    let precision = args.search_options.precision;
    run_on_device(args.device.device(), precision, "lower --beam", |compute| {
        compute.get_precision_warning(precision).inspect(|message| tracing::warn!("{message}"));
        let decoder = Decoder::load(&args.get_decoder_config(), compute)?;
        let reader = args.input.as_ref().map_or_else(Reader::stdin, Reader::open)?;
        let mut statistics = DecodingStatistics::default();
        let result = translate_stream(&decoder, reader, &mut statistics);
        statistics.list_warnings().for_each(|message| tracing::warn!("{message}"));
        result
    })
}

fn parse_code_pair(text: &str) -> Result<(String, String), &'static str> {
    let (added, original) = text.split_once('=').ok_or("write two codes with `=` between them")?;
    Ok((added.into(), original.into()))
}

/// Whether `model` has the form OWNER/NAME, and is not a mistyped path in an existing directory.
fn is_hub_name(model: &Path) -> bool {
    let components: Vec<_> = model.components().collect();
    matches!(components[..], [Component::Normal(owner), _] if !Path::new(owner).exists())
}

/// Prints the translation of every line before the first invalid one, and then returns its error.
fn translate_stream(
    decoder: &Decoder,
    reader: Reader,
    statistics: &mut DecodingStatistics,
) -> Result<()> {
    let (input_name, batch_size) = (reader.name().to_owned(), decoder.get_shard_size());
    let receiver = spawn_line_reader(reader, batch_size);
    let mut first_index = 0;
    while let Ok(first_line) = receiver.recv() {
        let available = std::iter::once(first_line).chain(receiver.try_iter()).take(batch_size);
        let (lines, read_result) = collect_until_error(available);
        let parsed = (first_index..).zip(&lines);
        let (parsed, parse_result) = collect_until_error(
            parsed.map(|(index, line)| decoder.parse_line(&input_name, index, line)),
        );
        let entries = decoder.translate_lines(first_index, &parsed, statistics);
        let texts = entries.iter().flat_map(|entry| [decoder.get_best_text(entry), "\n"]);
        cli::print(texts.collect::<String>())?;
        parse_result.and(read_result)?;
        first_index += lines.len();
    }
    Ok(())
}

fn collect_until_error<T>(mut items: impl Iterator<Item = Result<T>>) -> (Vec<T>, Result<()>) {
    let mut collected = Vec::new();
    let result = items.try_for_each(|item| item.map(|item| collected.push(item)));
    (collected, result)
}

/// Reads on another thread, so that a batch can consist of the lines that have arrived so far.
fn spawn_line_reader(reader: Reader, capacity: usize) -> Receiver<Result<String>> {
    let (sender, receiver) = sync_channel(capacity);
    std::thread::spawn(move || reader.lines().try_for_each(|line| sender.send(line)));
    receiver
}

impl Args {
    fn get_decoder_config(&self) -> DecoderConfig<'_> {
        let method = match (&self.channel, &self.lm) {
            (Some(channel), Some(lm)) => {
                DecodingMethod::NoisyChannel { channel, lm, options: self.channel_options }
            }
            _ if self.sample => DecodingMethod::Sampling(self.sampling_options),
            _ => DecodingMethod::BeamSearch,
        };
        DecoderConfig {
            models: self.model.iter().map(PathBuf::as_path).collect(),
            languages: &self.languages,
            added_language_codes: self.added_language_codes.iter().cloned().collect(),
            method,
            options: self.search_options,
            tuned_weights: self.weights.as_deref(),
            input_tags: &[],
        }
    }
}
