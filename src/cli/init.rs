//! `torna init`: writes a template's spec as `experiment.yaml`, with the files that it needs.
//! The templates are the files of `pipelines/`, built into the program.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::spec::SpecError;
use crate::tracking::staged_files::StagedFiles;

const SPEC_PATH: &str = "experiment.yaml";

/// A file's path in the new project, and its content.
type TemplateFile = (&'static str, &'static [u8]);

/// Files of `pipelines/`, each under its own path.
macro_rules! embed_files {
    ($($file:literal),* $(,)?) => {
        &[$(($file, include_bytes!(concat!("../../pipelines/", $file)))),*]
    };
}

const SAMPLE_FILES: &[TemplateFile] = embed_files![
    "sample/README.md",
    "sample/train.src",
    "sample/train.tgt",
    "sample/mono.tgt",
    "sample/dev.src",
    "sample/dev.tgt",
    "sample/test.src",
    "sample/test.tgt"
];
const PAPER_FILES: &[TemplateFile] = embed_files![
    "data.yaml",
    "paper/settings.yaml",
    "paper/cleaning.yaml",
    "paper/models.yaml",
    "paper/decoding.yaml"
];

struct Template {
    name: &'static str,
    description: &'static str,
    spec: &'static [u8],
    /// What the spec includes or reads.
    support_files: &'static [TemplateFile],
    /// What the user has to do before running it.
    prerequisite: Option<&'static str>,
}

/// The template whose spec is `pipelines/NAME.yaml`.
macro_rules! template {
    ($name:literal, $description:literal, $support_files:expr, $prerequisite:expr) => {
        Template {
            name: $name,
            description: $description,
            spec: include_bytes!(concat!("../../pipelines/", $name, ".yaml")),
            support_files: $support_files,
            prerequisite: $prerequisite,
        }
    };
}

const SET_INPUT_PATHS: &str =
    "write the paths of your two files under `vars`, as `source` and `target`";
const INSTALL_APERTIUM: &str = "install Apertium. The corpora are downloaded, unless you write your own directories under `vars`, as `data` and `flores`";

const TEMPLATES: &[Template] = &[
    template!(
        "quickstart",
        "A whole experiment on a synthetic sample, with no download",
        SAMPLE_FILES,
        None
    ),
    template!(
        "own-data",
        "Your own two files: clean, train, translate and score",
        &[],
        Some(SET_INPUT_PATHS)
    ),
    template!(
        "multi30k",
        "English to German on the standard small benchmark, which it downloads",
        &[],
        None
    ),
    template!(
        "finetune",
        "Your own two files and a published model: untuned, tuned, and with MBR",
        &[],
        Some(
            "write the paths of your two files, the model's name and its language codes under `vars`"
        )
    ),
    template!(
        "study",
        "From Parquet through a threshold, iterated back-translation and a sweep to two test sets",
        &[],
        Some(
            "write the paths of your files under `vars`, and the names of your test sets under `grid`"
        )
    ),
    template!(
        "recipe",
        "Small models that catch Apertium, in minutes on a CPU",
        embed_files!["data.yaml"],
        Some(INSTALL_APERTIUM)
    ),
    template!(
        "spa-arg",
        "The paper's steps for Spanish to Aragonese",
        PAPER_FILES,
        Some(INSTALL_APERTIUM)
    ),
    template!(
        "wmt24",
        "The paper's three languages and its main tables",
        PAPER_FILES,
        Some(INSTALL_APERTIUM)
    ),
    template!(
        "wmt24-nllb",
        "NLLB, fine-tuned on the paper's three languages at once",
        PAPER_FILES,
        Some(INSTALL_APERTIUM)
    ),
    template!(
        "ablation",
        "Model size, back-translation and reranking",
        PAPER_FILES,
        Some(INSTALL_APERTIUM)
    ),
    template!(
        "bt-length",
        "Short against long back-translations, with seeds",
        PAPER_FILES,
        Some(INSTALL_APERTIUM)
    ),
];

#[derive(clap::Args)]
pub struct Args {
    /// Which experiment to write
    #[arg(default_value = "quickstart", value_parser = PossibleValuesParser::new(TEMPLATES.iter().map(|t| PossibleValue::new(t.name).help(t.description))))]
    template: String,
}

pub fn run(args: Args) -> Result<()> {
    let template = TEMPLATES
        .iter()
        .find(|template| template.name == args.template)
        .context("there is no such template")?;
    // The spec comes last, so that it exists only when all the files that it needs do.
    let mut files = template.support_files.to_vec();
    // An interrupted `init` may have left some of them, complete.
    files.retain(|(path, content)| !fs::read(path).is_ok_and(|existing| existing == *content));
    files.push((SPEC_PATH, template.spec));
    if let Some((path, _)) =
        files.iter().rfind(|(path, _)| Path::new(path).symlink_metadata().is_ok())
    {
        return Err(SpecError::usage(format!("{path} already exists, so nothing was written"))
            .help("run `torna init` in an empty directory")
            .into());
    }
    let mut staged_files = StagedFiles::default();
    for (path, content) in &files {
        staged_files.add(Path::new(path), content)?;
    }
    staged_files.commit()?;
    for (path, _) in files {
        tracing::info!("wrote {path}");
    }
    if let Some(prerequisite) = template.prerequisite {
        tracing::info!("first: {prerequisite}");
    }
    tracing::info!("next: torna run {SPEC_PATH}");
    Ok(())
}
