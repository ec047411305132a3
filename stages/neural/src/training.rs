//! What `train` and `train_lm` share: their options, and the steps from text files to a model directory.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use torna_model::pretrained::Family;
use torna_model::train::{Corpus, Options, Training, TrainingResult, compute_validation_losses};
use torna_model::{Config, MAX_TOKENS, Model, NormPosition, Positions, Precision, Size};
use torna_stage::parameters::default_usize;
use torna_stage::{
    Context, ExternalDependencies, Input, Interrupted, OutputSchema, Type, ValidationError,
    artifact,
};
use torna_tokenizer::{PublishedVocab, Vocab};

use crate::arch::{Arch, Preset};
use crate::checkpoint_metric::{CheckpointMetric, TranslationEvaluator};
use crate::device::run_on_stage_device;
use crate::direction::Direction;
use crate::hyperparameters::{
    OptionalSettings, RULES_VERSION, Workload, choose_size, list_optional_settings,
};
use crate::model_directory::{ModelDirectory, Task};
use crate::model_metadata::ModelMetadata;
use crate::pretrained::{LanguageOptions, PRETRAINED_PROPERTY};
use crate::tags::format_tags;
use crate::training_data::{CorpusFiles, EncodedCorpus, LanguagesByTag};
use crate::training_log::{ProgressReporter, record_init_loss};

/// The schema property that holds a model's [`Config`], with a `vocab_size` of 0, and if its size is
/// automatic, the smallest.
pub const CONFIG_PROPERTY: &str = "config";
const DEFAULT_ARCH: Arch = Arch::Preset(Preset::Small);

type InitialModel = (Model, Option<ModelMetadata>);

#[derive(Deserialize, JsonSchema)]
pub struct TrainingOptions {
    /// The subword vocabulary. It may be left out with `init`.
    vocab: Option<Input<artifact::Vocab>>,
    /// A preset, or `{dim, heads, ffn, encoder_layers, decoder_layers}`. By default that of `init`, or with `steps`, `small`.
    arch: Option<Arch>,
    /// Where layers are normalised. By default `post` in a `base` or `big` translation model, and otherwise `pre`.
    norm: Option<NormPosition>,
    /// How the model knows word order. By default `sinusoidal` in `base` and `big`, and otherwise `rotary`.
    positions: Option<Positions>,
    #[serde(flatten)]
    optional: OptionalSettings,
    #[serde(flatten)]
    options: Options,
    /// Lines with more subword tokens than this are left out, as are blank ones.
    #[serde(default = "default_usize::<MAX_TOKENS>")]
    #[schemars(range(min = 1, max = MAX_TOKENS))]
    max_length: usize,
    /// The format of matrix products.
    #[serde(default)]
    precision: Precision,
    /// Steps between the checkpoints that a stopped run resumes from. By default, one every two minutes.
    #[schemars(range(min = 1), extend("x-unkeyed" = true))]
    checkpoint_every: Option<usize>,
}

/// The fields of a `train` or `train_lm` stage. `C` is the type of its corpora, and `M` of its model.
pub struct TrainingJob<'a, C, M> {
    pub task: Task,
    pub input: &'a Input<C>,
    pub valid: Option<&'a Input<C>>,
    pub reverse: bool,
    pub init: Option<&'a Input<M>>,
    /// Those of every line, and those of the lines with each tag.
    pub languages: Option<(&'a LanguageOptions, &'a IndexMap<String, LanguageOptions>)>,
    pub checkpoint_metric: CheckpointMetric,
    pub settings: &'a TrainingOptions,
}

impl<C, M> TrainingJob<'_, C, M> {
    pub fn get_output_schema(&self) -> OutputSchema {
        let ty = if self.is_language_model() { Type::LanguageModel } else { Type::Model };
        let config = match self.init {
            Some(_) => self.get_declared_init_config(),
            None => Some(self.resolve_config(0, None, 0)),
        };
        let mut schema = OutputSchema::directory(ty).with_property(CONFIG_PROPERTY, config);
        if self.is_declared_pretrained() {
            schema = schema.with_property(PRETRAINED_PROPERTY, true);
        }
        Direction::from_corpus(self.input, self.reverse).add_to_schema(schema)
    }

    pub fn validate(&self) -> Result<(), ValidationError> {
        if self.settings.vocab.is_none() && self.init.is_none() {
            return Err(ValidationError::new("vocab", "`vocab` is missing")
                .with_help("refer to a `vocab` stage, or start from a model with `init`"));
        }
        if self.settings.options.patience.is_some() && self.valid.is_none() {
            return Err(ValidationError::new("patience", "`patience` needs a validation loss")
                .with_help("set `valid`"));
        }
        if self.checkpoint_metric != CheckpointMetric::Loss && self.valid.is_none() {
            return Err(ValidationError::new(
                "best_checkpoint_metric",
                "there are no pairs to compute it on",
            )
            .with_help("set `valid`"));
        }
        if self.checkpoint_metric != CheckpointMetric::Loss
            && self.list_language_tags().next().is_some()
        {
            return Err(ValidationError::new(
                "best_checkpoint_metric",
                "it translates into one language, and `languages_by_tag` has several",
            )
            .with_help("use `loss`"));
        }
        if self.settings.options.lora.is_some() && self.init.is_none() {
            return Err(ValidationError::new("lora", "`lora` needs a model to adapt")
                .with_help("set `init`"));
        }
        if self.settings.precision == Precision::Int8 {
            return Err(ValidationError::new("precision", "`int8` is for inference only")
                .with_help("set it on `translate`, and leave it out here"));
        }
        if self.settings.optional.subword_dropout.is_some_and(|rate| rate > 0.0)
            && self.is_declared_pretrained()
        {
            return Err(ValidationError::new(
                "subword_dropout",
                "it needs a vocabulary from `vocab`, and `init` has a published one",
            )
            .with_help("leave it out"));
        }
        let config = self.resolve_config(0, self.get_declared_init_config(), 0);
        if config.is_language_model() != self.is_language_model() {
            let message = "a translation model needs `encoder_layers` of at least 1";
            return Err(ValidationError::new("arch", message));
        }
        config
            .find_error()
            .map_or(Ok(()), |message| Err(ValidationError::new("arch.heads", message)))
    }

    /// Without `steps` the defaults are not known until the corpus is read, so every written setting is in the key.
    pub fn list_implied_defaults(&self) -> Vec<(&'static str, Value)> {
        if self.is_automatic() {
            return Vec::new();
        }
        [self.list_dependent_defaults(), list_optional_settings(&Options::default()).into()]
            .concat()
    }

    /// The defaults that depend on other settings.
    fn list_dependent_defaults(&self) -> Vec<(&'static str, Value)> {
        let TrainingOptions { arch, optional, options, .. } = self.settings;
        let options = optional.apply_to(options.clone());
        let label_smoothing = Options::get_default_label_smoothing(self.is_language_model());
        let mut defaults = vec![
            ("warmup", json!(options.get_default_warmup())),
            ("validate_every", json!(options.get_default_validate_every())),
            ("label_smoothing", json!(label_smoothing)),
        ];
        if !self.is_declared_pretrained() {
            defaults.push(("lr", json!(Options::DEFAULT_LR)));
        }
        let inherited = self.get_declared_init_config();
        if self.init.is_some() && inherited.is_none() {
            // Only the stored model knows its architecture, and a mismatch must reach `run`.
            return defaults;
        }
        let (norm, positions) = self.get_default_layout(inherited);
        defaults.extend([("norm", json!(norm)), ("positions", json!(positions))]);
        // A preset and its explicit sizes are both spellings of the default.
        let default_size = inherited.map_or(self.get_size(DEFAULT_ARCH), |config| config.size);
        if let Some(arch) = arch.filter(|&arch| self.get_size(arch) == default_size) {
            defaults.push(("arch", json!(arch)));
        }
        defaults
    }

    pub fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) {
        dependencies.add_tags("input", self.input);
        self.valid.inspect(|valid| dependencies.add_tags("valid", valid));
        if self.is_automatic() {
            dependencies.add_value("automatic hyperparameters", RULES_VERSION);
        }
    }

    pub fn run(&self, cx: &Context) -> Result<()> {
        let TrainingOptions { max_length, precision, checkpoint_every, .. } = self.settings;
        let files = CorpusFiles::new(self.input, self.reverse);
        let mut source_tags = files.get_source_tags().to_vec();
        source_tags.retain(|tag| self.list_language_tags().all(|(other, _)| other != tag));
        let (vocab, init) = self.load_vocab_and_init(&source_tags)?;
        let languages_by_tag = &self.resolve_languages_by_tag(&vocab)?;
        let max_length = init
            .as_ref()
            .map_or(MAX_TOKENS, |init| init.0.config.variant.max_tokens)
            .min(*max_length);
        let EncodedCorpus { corpus, mut metadata, excluded_count, .. } =
            files.encode(cx, "input", &vocab, languages_by_tag, max_length, |_| {})?;
        let init = init.map(|(model, init_metadata)| {
            metadata.inherit_from(init_metadata);
            model
        });
        let token_count = corpus.count_tokens();
        let config =
            self.resolve_config(vocab.len(), init.as_ref().map(|init| init.config), token_count);
        let options = &self.resolve_options(cx, &vocab, config, token_count)?;
        let merges = &if options.subword_dropout > 0.0 { vocab.list_merges()? } else { Vec::new() };
        let (metric, mut valid_pairs) = (self.checkpoint_metric.to_metric_name(), Vec::new());
        let mut valid_by_tag = IndexMap::<String, Corpus>::new();
        let valid = self.valid.map(|valid| {
            CorpusFiles::new(valid, self.reverse).encode(
                cx,
                "valid",
                &vocab,
                languages_by_tag,
                max_length,
                |pair| {
                    valid_pairs
                        .extend(metric.map(|_| (pair.source.into(), pair.target_text.into())));
                    if let Some(tag) = pair.tag {
                        valid_by_tag.entry(tag.clone()).or_default().push(pair.source, pair.target);
                    }
                },
            )
        });
        let valid = valid.transpose()?;
        if let Some(count @ 1..) = valid.as_ref().map(|valid| valid.untagged_count)
            && metadata.requires_tag
        {
            cx.record_warning(format_args!(
                "every line of `input` has a tag ({}), but {count} lines of `valid` have none of them, so the validation loss is misleading; tag `valid` with a `concat` stage",
                format_tags(&metadata.tags)
            ));
        }
        let evaluator = metric
            .map(|metric| TranslationEvaluator::new(metric, &vocab, valid_pairs))
            .transpose()?;
        cx.record_metric("lines", corpus.len());
        cx.record_metric("left_out", excluded_count);
        cx.record_metric("parameters", config.count_parameters());

        // A large model is loaded again where it is needed, and never copied.
        let loaded = Cell::new(init);
        let load_start = &|| match (loaded.take(), self.init) {
            (Some(model), _) => Ok(model),
            (None, Some(_)) => {
                Ok(self.load_vocab_and_init(&source_tags)?.1.expect("`init` is set").0)
            }
            (None, None) => Ok(Model::random(config, options.seed)),
        };
        let metric_key = metric.map(|metric| metric.get_key());
        let reporter = ProgressReporter::create(cx, options.steps, metric_key.as_deref())?;
        let remedy = "lower `max_tokens`, and raise `accumulate` by the same factor to keep the batch's size";
        let (trained, init_loss) = run_on_stage_device(cx, *precision, remedy, |compute| {
            cx.record_metadata("precision", compute.adapt_to_model(&config).get_precision_name());
            let valid = valid.as_ref().map(|valid| &valid.corpus);
            let mut init_loss = None;
            if let Some((valid, _)) = valid.zip(self.init) {
                let loss = *init_loss
                    .insert(compute_validation_losses(load_start()?, [valid], options, compute)[0]);
                cx.log(format_args!("step 0: validation loss {loss:.4}"));
            }
            let training = Training {
                options,
                corpus: &corpus,
                merges,
                valid,
                evaluator: evaluator.as_ref().map(|evaluator| evaluator as _),
                compute,
                checkpoint_directory: cx.get_work_directory()?,
                checkpoint_every: *checkpoint_every,
                callback: &reporter,
            };
            let trained = training.run(load_start)?.ok_or(Interrupted)?;
            if valid_by_tag.len() > 1 {
                let losses = compute_validation_losses(
                    trained.model.clone(),
                    valid_by_tag.values(),
                    options,
                    compute,
                );
                let losses: IndexMap<_, _> = valid_by_tag.keys().zip(losses).collect();
                cx.log(format_args!("validation loss by tag: {losses:.4?}"));
                cx.record_metric("valid_loss_by_tag", losses);
            }
            Ok((trained, init_loss))
        })?;
        let TrainingResult { model, history, valid_loss } = trained;
        if let Some((init_loss, valid_loss)) = init_loss.zip(valid_loss) {
            record_init_loss(cx, init_loss, valid_loss);
        }

        cx.record_metric("steps", history.step);
        cx.record_metric("tokens_per_second", (history.tokens as f64 / history.seconds).round());
        cx.record_metric("train_loss", history.curve.last().map(|point| point.train_loss));
        valid_loss.inspect(|loss| cx.record_metric("valid_loss", loss));
        if let Some(key) = &metric_key {
            let scores = history.curve.iter().filter_map(|point| point.valid_score);
            cx.record_metric(&format!("best_valid_{key}"), scores.max_by(f64::total_cmp));
        }
        reporter.finish(&history.curve)?;
        ModelDirectory { model, vocab, metadata: Some(metadata) }.save(&cx.get_output_path())
    }

    /// Whether the graph shows that `init` descends from `pretrained`.
    fn is_declared_pretrained(&self) -> bool {
        self.init.and_then(|init| init.get_schema().get_property(PRETRAINED_PROPERTY)) == Some(true)
    }

    fn is_automatic(&self) -> bool {
        self.settings.optional.steps.is_none()
    }

    /// Completes the written settings. Derived ones are logged, and recorded as the metric `hyperparameters`.
    fn resolve_options(
        &self,
        cx: &Context,
        vocab: &Vocab,
        config: Config,
        token_count: u64,
    ) -> Result<Options> {
        let TrainingOptions { optional, options, .. } = self.settings;
        if !self.is_automatic() {
            let lr = Some(self.resolve_learning_rate(vocab, options.lr)?);
            return Ok(optional.apply_to(Options { lr, ..options.clone() }));
        }
        let is_lm_with_valid = self.is_language_model() && self.valid.is_some();
        let workload = Workload {
            token_count,
            is_fine_tuning: self.init.is_some(),
            selects_best_snapshot: is_lm_with_valid
                || self.checkpoint_metric != CheckpointMetric::Loss,
            config,
        };
        let mut options = optional.derive_options(options, workload);
        options.lr = Some(self.resolve_learning_rate(vocab, options.lr)?);
        let others = [
            ("arch", json!(config.size)),
            ("lr", json!(options.lr)),
            ("average", json!(options.average)),
        ];
        let settings: IndexMap<_, _> =
            list_optional_settings(&options).into_iter().chain(others).collect();
        cx.log_notice(format_args!(
            "automatic hyperparameters for {token_count} tokens: {}",
            json!(settings)
        ));
        cx.record_metric("hyperparameters", settings);
        Ok(options)
    }

    fn resolve_learning_rate(&self, vocab: &Vocab, lr: Option<f64>) -> Result<f64> {
        let lora = self.settings.options.lora;
        let Some(published) = vocab.as_published().filter(|_| lr.is_none()) else {
            return Ok(lr.unwrap_or(Options::DEFAULT_LR));
        };
        // Otherwise this stage would share its key with one that writes the usual default.
        ensure!(
            self.is_declared_pretrained(),
            "`init` is a published model that comes from no `pretrained` stage, so set `lr`, such as 0.0001"
        );
        // T5's weights are larger than the other families', and so are its updates.
        Ok(match (Family::detect(published.get_config())?.is_t5(), lora.is_some()) {
            (true, true) => 1e-3,
            (true, false) | (false, true) => 3e-4,
            (false, false) => 5e-5,
        })
    }

    /// The vocabulary and any `init`, with an id and an embedding for each of `source_tags`.
    fn load_vocab_and_init(&self, source_tags: &[String]) -> Result<(Vocab, Option<InitialModel>)> {
        let vocab = self.settings.vocab.as_ref().map(|vocab| Vocab::load(vocab.get_path()));
        let vocab = vocab.transpose()?;
        let Some(init) = self.init else {
            let mut vocab = vocab.context("`vocab` is missing")?.add_tags(source_tags)?;
            ensure!(
                vocab.as_published().is_none(),
                "`vocab` is a published model's; give that model as `init`"
            );
            self.set_languages(&mut vocab)?;
            return Ok((vocab, None));
        };
        let ModelDirectory { mut model, vocab, metadata } =
            self.load_init(init.get_path(), vocab)?;
        let mut vocab = vocab.add_tags(source_tags)?;
        vocab.as_published_mut().into_iter().for_each(PublishedVocab::disable_space_cleanup);
        model.extend_vocabulary(vocab.len(), self.settings.options.seed);
        self.set_languages(&mut vocab)?;
        Ok((vocab, Some((model, metadata))))
    }

    /// The codes are those of the corpus's sides, so `reverse` swaps them.
    fn set_languages(&self, vocab: &mut Vocab) -> Result<()> {
        self.languages.iter().try_for_each(|(languages, _)| languages.apply_to(vocab))?;
        vocab
            .as_published_mut()
            .filter(|_| self.reverse)
            .map_or(Ok(()), |vocab| vocab.swap_languages())
    }

    fn list_language_tags(&self) -> impl Iterator<Item = (&String, &LanguageOptions)> {
        self.languages.into_iter().flat_map(|(_, by_tag)| by_tag)
    }

    /// `vocab` has been through [`Self::set_languages`].
    fn resolve_languages_by_tag(&self, vocab: &Vocab) -> Result<LanguagesByTag> {
        let resolve = |(tag, options): (&String, &LanguageOptions)| {
            let published = vocab.as_published().context("`languages_by_tag` is for models that descend from `pretrained`; others learn the tags themselves")?;
            let languages = options.to_languages();
            let languages = published.resolve_languages(&if self.reverse {
                languages.swap_sides()
            } else {
                languages
            })?;
            published
                .check_languages(&languages)
                .with_context(|| format!("for the tag `{tag}`"))?;
            Ok((tag.clone(), languages))
        };
        self.list_language_tags().map(resolve).collect()
    }

    fn load_init(&self, path: &Path, expected_vocab: Option<Vocab>) -> Result<ModelDirectory> {
        let init = ModelDirectory::load("init", path, self.task)?;
        let config = init.model.config;
        ensure!(
            expected_vocab.is_none_or(|vocab| vocab.has_same_pieces(&init.vocab)),
            "`vocab` is not the vocabulary of `init`; leave `vocab` out"
        );
        ensure!(
            self.resolve_config(config.vocab_size, Some(config), 0) == config,
            "`init` has another architecture ({:?}); leave out `arch`, `norm` and `positions`",
            config.size
        );
        Ok(init)
    }

    /// Unset fields come from `inherited`, or else from the defaults for a corpus of `token_count` tokens.
    fn resolve_config(
        &self,
        vocab_size: usize,
        inherited: Option<Config>,
        token_count: u64,
    ) -> Config {
        let default_size =
            if self.is_automatic() { choose_size(token_count) } else { DEFAULT_ARCH.get_size() };
        let TrainingOptions { arch, norm, positions, .. } = *self.settings;
        let (default_norm, default_positions) = self.get_default_layout(inherited);
        let size = arch.map(|arch| self.get_size(arch)).or(inherited.map(|config| config.size));
        Config {
            vocab_size,
            size: size.unwrap_or(self.adapt_size(default_size)),
            norm: norm.unwrap_or(default_norm),
            positions: positions.unwrap_or(default_positions),
            variant: inherited.map(|config| config.variant).unwrap_or_default(),
        }
    }

    fn get_default_layout(&self, inherited: Option<Config>) -> (NormPosition, Positions) {
        let arch = self.settings.arch.unwrap_or(DEFAULT_ARCH);
        inherited.map_or(arch.get_default_layout(self.is_language_model()), |config| {
            (config.norm, config.positions)
        })
    }

    fn get_size(&self, arch: Arch) -> Size {
        self.adapt_size(arch.get_size())
    }

    fn adapt_size(&self, size: Size) -> Size {
        if self.is_language_model() { Size { encoder_layers: 0, ..size } } else { size }
    }

    /// The architecture of `init`, if the graph shows it.
    fn get_declared_init_config(&self) -> Option<Config> {
        self.init?.get_schema().get_property(CONFIG_PROPERTY)
    }

    fn is_language_model(&self) -> bool {
        self.task == Task::LanguageModeling
    }
}
