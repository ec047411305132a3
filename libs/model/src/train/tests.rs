//! Training against PyTorch, on a task with a known answer, and across stops and thread counts.

use std::cell::{Cell, RefCell};
use std::fs;
use std::process::Command;

use super::*;
use crate::batch::Batch;
use crate::layers::DropoutState;
use crate::ops::{ComputeType, download};
use crate::search::{DecodingStrategy, Models, Search, SourceSentence, load_translator};
use crate::tensor_file::TensorFile;
use crate::testing::{
    VOCAB_SIZE, assert_close, create_perturbed_model, generate_sentences, get_fp32_compute,
    list_configs,
};
use crate::transformer::Transformer;
use crate::{Config, Precision, Size};

const MERGES: &Merges = &[None, None, None, None, None, None, Some([4, 5]), Some([6, 5])];

#[derive(Default)]
struct TestObserver {
    step: Cell<usize>,
    stop_at: Option<usize>,
    notes: RefCell<Vec<String>>,
}

impl TrainingCallback for TestObserver {
    fn on_step(&self, step: usize, _: f64) {
        self.step.set(step);
    }

    fn on_validation(&self, _: CurvePoint) {}

    fn log_notice(&self, message: &str) {
        self.notes.borrow_mut().push(message.into());
    }

    fn is_stop_requested(&self) -> bool {
        self.stop_at == Some(self.step.get())
    }
}

fn create_corpus(sources: &[Vec<u32>], targets: &[Vec<u32>]) -> Corpus {
    let mut corpus = Corpus::default();
    sources.iter().zip(targets).for_each(|(source, target)| corpus.push(source, target));
    corpus
}

fn create_copy_corpus(count: usize, seed: u64) -> Corpus {
    let sentences = generate_sentences(count, 8, seed);
    create_corpus(&sentences, &sentences)
}

fn get_fastest_compute() -> Compute {
    Compute::new(Device::Cpu, Precision::Auto).unwrap()
}

fn train(
    config: Config,
    options: &Options,
    directory: &Path,
    callback: &TestObserver,
) -> Result<Option<TrainingResult>> {
    let (corpus, valid) = (&create_copy_corpus(2000, 1), Some(&create_copy_corpus(30, 2)));
    Training {
        options,
        corpus,
        valid,
        merges: MERGES,
        evaluator: None,
        compute: get_fastest_compute(),
        checkpoint_directory: directory,
        checkpoint_every: Some(5),
        callback,
    }
    .run(&|| Ok(Model::random(config, 1)))
}

fn train_to_end(config: Config, options: &Options) -> Result<TrainingResult> {
    Ok(train(config, options, tempfile::tempdir()?.path(), &TestObserver::default())?.unwrap())
}

#[test]
fn a_tiny_model_learns_to_copy() {
    let size = Size { dim: 48, heads: 3, ffn: 64, encoder_layers: 1, decoder_layers: 1 };
    let config = Config { size, ..list_configs(1)[0] };
    let options =
        Options { steps: 600, max_tokens: 300, lr: Some(5e-3), dropout: 0.0, ..Options::default() };
    let (corpus, directory) = (&create_copy_corpus(4000, 1), tempfile::tempdir().unwrap());
    let callback = &TestObserver::default();
    let training = Training {
        options: &options,
        corpus,
        valid: None,
        merges: MERGES,
        evaluator: None,
        compute: get_fastest_compute(),
        checkpoint_directory: directory.path(),
        checkpoint_every: None,
        callback,
    };
    let model = training.run(&|| Ok(Model::random(config, 1))).unwrap().unwrap().model;

    let unseen = generate_sentences(50, 8, 3);
    let search = Search {
        beam: 2,
        strategy: DecodingStrategy::TopK(3),
        max_length_ratio: 1.0,
        tag_ids: 0..0,
        generation: Default::default(),
        is_exact: true,
        rank: Box::new(|scores, _, _| scores.direct.into()),
    };
    let translator = load_translator(
        Models { direct: vec![model], channel_and_lm: None },
        search,
        get_fastest_compute(),
    );
    let actual = translator.translate(
        &unseen.iter().map(|tokens| SourceSentence { number: 0, tokens }).collect::<Vec<_>>(),
    );
    let copied =
        actual.iter().zip(&unseen).filter(|(actual, source)| actual[0].tokens == **source).count();
    assert!(copied >= 48, "copied {copied} of 50");
}

fn create_short_options() -> Options {
    Options {
        steps: 40,
        max_tokens: 100,
        accumulate: 3,
        attention_dropout: 0.1,
        validate_every: Some(8),
        average: Some(4),
        ..Options::default()
    }
}

#[test]
fn stops_and_threads_change_no_weight() {
    let plain = create_short_options();
    let regularized = Options {
        optimizer: Optimizer::Muon,
        rdrop_alpha: 2.0,
        subword_dropout: 0.3,
        ..plain.clone()
    };
    for options in [plain, regularized] {
        let config = list_configs(1)[1];
        let whole = train_to_end(config, &options).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let on_threads = |threads, stop_at| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| {
                train(
                    config,
                    &options,
                    directory.path(),
                    &TestObserver { stop_at, ..TestObserver::default() },
                )
                .unwrap()
            })
        };
        assert!(on_threads(1, Some(17)).is_none() && on_threads(21, Some(32)).is_none());
        let resumed = on_threads(3, None).unwrap();
        assert!(resumed.model.weights == whole.model.weights);
        assert_eq!(format!("{:?}", resumed.history.curve), format!("{:?}", whole.history.curve));
    }
}

#[test]
fn a_truncated_checkpoint_gives_way_to_the_one_before() {
    let (config, options, directory) =
        (list_configs(1)[0], create_short_options(), tempfile::tempdir().unwrap());
    train(
        config,
        &options,
        directory.path(),
        &TestObserver { stop_at: Some(17), ..TestObserver::default() },
    )
    .unwrap();
    let files = fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path());
    let newest = files.filter(|path| path.to_string_lossy().contains("checkpoint")).max().unwrap();
    fs::File::options().write(true).open(newest).unwrap().set_len(1000).unwrap();

    let callback = TestObserver::default();
    let resumed = train(config, &options, directory.path(), &callback).unwrap().unwrap();
    let notes = callback.notes.into_inner();
    assert!(notes[0].contains("damaged") && notes[1] == "resumed at step 15 of 40", "{notes:?}");
    assert!(resumed.model.weights == train_to_end(config, &options).unwrap().model.weights);
}

#[test]
fn patience_stops_the_run_and_the_best_snapshot_is_kept() {
    let options = Options {
        steps: 900,
        lr: Some(0.3),
        warmup: Some(900),
        max_tokens: 60,
        validate_every: Some(5),
        patience: Some(3),
        ..Options::default()
    };
    let TrainingResult { model, history, valid_loss } =
        train_to_end(list_configs(1)[1], &options).unwrap();
    let on_validation =
        history.curve.iter().filter_map(|point| Some((point.valid_loss?, point.step)));
    let (best_loss, best_step) = on_validation.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    assert_eq!((history.step, valid_loss), (best_step + 15, Some(best_loss)));
    assert_eq!(
        Trainer::new(model, None, &options, get_fastest_compute())
            .validate(&create_copy_corpus(30, 2)),
        best_loss
    );
}

#[test]
fn averaging_gives_the_mean_of_the_last_snapshots() {
    // On this schedule a shorter run is the start of a longer one.
    let options = |steps, count| Options {
        steps,
        schedule: Schedule::InverseSqrt,
        warmup: Some(4),
        average: Some(count),
        ..create_short_options()
    };
    let weights = |steps, count| {
        train_to_end(list_configs(1)[0], &options(steps, count)).unwrap().model.weights.concat()
    };
    let mean: Vec<_> =
        weights(16, 1).iter().zip(weights(24, 1)).map(|(a, b)| (a + b) / 2.0).collect();
    assert_close(&weights(24, 2), &mean, 1e-6);
}

#[test]
#[ignore = "needs PyTorch, in the Python that TORNA_TEST_PYTHON names"]
fn logits_and_gradients_equal_pytorchs() {
    let (sources, targets) = (generate_sentences(9, 21, 1), generate_sentences(9, 35, 2));
    let examples: Vec<Example> =
        sources.iter().cloned().zip(targets.clone()).map(Into::into).collect();
    let options = Options { dropout: 0.0, label_smoothing: Some(0.1), ..Options::default() };
    for config in [list_configs(2), list_configs(0)].concat() {
        let (model, directory) = (create_perturbed_model(config, 3), tempfile::tempdir().unwrap());
        model.save(directory.path()).unwrap();
        let batch = serde_json::json!({"sources": sources, "targets": targets, "smoothing": 0.1});
        fs::write(directory.path().join("batch.json"), batch.to_string()).unwrap();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/peers/gradients.py");
        let python = std::env::var("TORNA_TEST_PYTHON").expect("TORNA_TEST_PYTHON is not set");
        assert!(Command::new(python).arg(script).arg(directory.path()).status().unwrap().success());
        let expected = TensorFile::open(&directory.path().join("pytorch.safetensors")).unwrap();

        let transformer = Transformer::load(model.clone(), get_fp32_compute());
        let hidden = transformer
            .forward(&Batch::new(&examples, 1, Default::default()), &DropoutState::default());
        let logits = download(transformer.compute_logits(hidden));
        assert_close(
            &logits,
            &expected.read("logits", &[logits.len() / VOCAB_SIZE, VOCAB_SIZE]).unwrap(),
            1e-4,
        );
        let mut trainer = Trainer::new(model, None, &options, get_fp32_compute());
        let micro_batches = split_batches(vec![examples.clone()], 1, get_fp32_compute());
        let losses = trainer.compute_gradients(
            1,
            &micro_batches,
            (count_labels(&examples) as f32).recip(),
            1.0,
        );
        assert_close(
            &[losses.into_iter().flat_map(download).sum()],
            &expected.read("loss", &[1]).unwrap(),
            1e-5,
        );
        for (spec, gradient) in config.list_specs().iter().zip(trainer.store.download_gradients()) {
            assert_close(&gradient, &expected.read(&spec.name, &spec.shape).unwrap(), 1e-4);
        }
    }
}

#[test]
fn int16_gradients_keep_label_smoothing_with_a_large_vocabulary() {
    let size = Size { dim: 32, heads: 2, ffn: 64, encoder_layers: 1, decoder_layers: 1 };
    let config = Config { vocab_size: 32_000, size, ..list_configs(1)[1] };
    let options =
        Options { steps: 150, max_tokens: 128, lr: Some(1e-2), dropout: 0.0, ..Options::default() };
    let (corpus, valid, callback) =
        (&create_copy_corpus(2000, 1), Some(&create_copy_corpus(100, 2)), &TestObserver::default());
    let losses: Vec<_> = crate::testing::list_cpu_computes()
        .filter(|compute| compute.compute_type != ComputeType::Bf16)
        .map(|compute| {
            let directory = tempfile::tempdir().unwrap();
            let training = Training {
                options: &options,
                corpus,
                valid,
                merges: MERGES,
                evaluator: None,
                compute,
                checkpoint_directory: directory.path(),
                checkpoint_every: None,
                callback,
            };
            let TrainingResult { history, valid_loss, .. } =
                training.run(&|| Ok(Model::random(config, 1))).unwrap().unwrap();
            let last_losses =
                history.curve[history.curve.len() - 20..].iter().map(|point| point.train_loss);
            [last_losses.sum::<f64>() / 20.0, valid_loss.unwrap()]
        })
        .collect();
    for (actual, expected) in losses[losses.len() - 1].iter().zip(losses[0]) {
        assert!((actual / expected - 1.0).abs() < 0.01, "{losses:?}");
    }
}

#[test]
fn the_papers_architectures_have_fairseqs_parameter_counts() {
    let count = |dim, heads, encoder_layers, config: Config| {
        let size = Size { dim, heads, ffn: 4 * dim, encoder_layers, decoder_layers: 6 };
        Config { vocab_size: 31_960, size, ..config }
            .list_specs()
            .iter()
            .map(|spec| spec.shape.iter().product::<usize>())
            .sum::<usize>()
    };
    let [post, pre, _] = list_configs(0);
    assert_eq!(
        [count(1024, 16, 6, post), count(512, 8, 6, post), count(512, 8, 0, pre)],
        [209_084_416, 60_502_016, 35_278_848]
    );
}
