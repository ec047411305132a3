//! Finds the files that a path or glob names, and pairs those of two globs by stem.
//! The order is that of the names' code points, whatever the file system or locale.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use regex::Regex;
use torna_stage::{Input, SpecPath, ValidationError, artifact::Any};
use torna_text::COMPRESSED_EXTENSIONS;

use torna_text::normalize::to_nfc;

pub struct InputFile {
    /// The parameter that names it.
    pub field: &'static str,
    pub path: PathBuf,
    pub display_name: String,
    /// What each wildcard matched, or `None` if the file was named without wildcards.
    stem: Option<String>,
}

/// The files that `path` names, relative_path `from` if there is one. There is at least one.
pub fn find_files(
    field: &'static str,
    path: &SpecPath,
    from: Option<&Input<Any>>,
) -> Result<Vec<InputFile>, ValidationError> {
    let root = from.map_or(path.base.as_path(), Input::get_path);
    let format_name = |file: &Path| match from {
        Some(from) => {
            format!(
                "{} in `{}`",
                file.strip_prefix(root).unwrap_or(file).display(),
                from.get_name()
            )
        }
        None => file.display().to_string(),
    };
    let full_path: PathBuf = root.join(&path.written).components().collect();
    if full_path.is_dir() {
        return Err(ValidationError::new(
            field,
            format!("{} is a directory", format_name(&full_path)),
        )
        .with_help("name a file in it, or add a glob such as `/*.txt`"));
    }
    if let Some(from) = from.filter(|_| root.is_file() && full_path != root) {
        return Err(ValidationError::new(
            field,
            format!("`{}` is one file, not a directory", from.get_name()),
        )
        .with_help(format!("write `{field}: .` to read it")));
    }
    if full_path.exists() {
        return Ok(vec![InputFile {
            field,
            display_name: format_name(&full_path),
            path: full_path,
            stem: None,
        }]);
    }

    // An existing prefix is literal, so a directory may be called `corpora [old]`.
    let directory = full_path.ancestors().find(|directory| directory.exists()).unwrap_or(root);
    let pattern = full_path.strip_prefix(directory).unwrap_or(&full_path).to_string_lossy();
    let build_error = |cause: &dyn std::fmt::Display| {
        ValidationError::new(field, format!("cannot read {}: {cause}", format_name(&full_path)))
    };
    let escaped = Path::new(&Pattern::escape(&directory.to_string_lossy())).join(&*pattern);
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let matches = glob::glob_with(&escaped.to_string_lossy(), options)
        .map_err(|error| build_error(&error.msg))?;
    let wildcards = compile_glob_regex(&pattern);

    let mut found = Vec::new();
    for file in matches {
        let file = file.map_err(|error| build_error(&error))?;
        if !file.is_dir() {
            let relative_path = file.strip_prefix(directory).unwrap_or(&file).to_string_lossy();
            found.push(InputFile {
                field,
                display_name: format_name(&file),
                stem: Some(extract_stem(&wildcards, &relative_path)),
                path: file,
            });
        }
    }
    if found.is_empty() {
        let cause =
            if wildcards.captures_len() > 1 { "no file matches" } else { "there is no such file" };
        return Err(build_error(&cause).with_help(format!(
            "{} {}",
            format_name(directory),
            describe_directory(directory)
        )));
    }
    found.sort_by_cached_key(|file| to_nfc(&file.display_name).into_owned());
    Ok(found)
}

/// Lists the entries of `directory`, to help correct a misspelt name.
fn describe_directory(directory: &Path) -> String {
    const MAX_LISTED_NAMES: usize = 12;
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    match names.len() {
        0 => "holds no files".into(),
        1..=MAX_LISTED_NAMES => format!("holds {}", names.join(", ")),
        all => format!(
            "holds {} and {} more",
            names[..MAX_LISTED_NAMES].join(", "),
            all - MAX_LISTED_NAMES
        ),
    }
}

/// A regular expression for the same names as a glob, with a group for each wildcard.
fn compile_glob_regex(pattern: &str) -> Regex {
    let pieces = Regex::new(r"(?s)\*\*/|\[!?\]?[^\]]*\]|.").expect("the expression is valid");
    let translated = pieces.replace_all(pattern, |piece: &regex::Captures| match &piece[0] {
        "**/" => "((?:.*/)?)".into(),
        "*" => "([^/]*)".into(),
        one if one == "?" || one.starts_with('[') && one.len() > 1 => "(.)".into(),
        literal => regex::escape(literal),
    });
    Regex::new(&format!("(?s)^{translated}$")).expect("every literal is escaped")
}

fn extract_stem(wildcards: &Regex, name: &str) -> String {
    let Some(groups) = wildcards.captures(name) else {
        return name.into();
    };
    let matched: String = groups.iter().skip(1).flatten().map(|group| group.as_str()).collect();
    to_nfc(&matched).into_owned()
}

/// Pairs each source file with the target file of the same stem.
pub fn pair_by_stem(
    sources: Vec<InputFile>,
    targets: Vec<InputFile>,
) -> Result<Vec<Vec<InputFile>>, ValidationError> {
    let (mut source_stems, mut target_stems) =
        (list_stems(&sources, |stem| stem), list_stems(&targets, |stem| stem));
    if let ([source], [target]) = (&sources[..], &targets[..])
        && (source.stem.is_none() || target.stem.is_none())
    {
        target_stems.clone_from(&source_stems);
    }
    // `es/*` and `an/*` match `news.es.gz` and `news.an`, whose stems are alike without their extensions.
    if !source_stems.iter().all(|stem| target_stems.contains(stem)) {
        let bare = (list_stems(&sources, strip_extensions), list_stems(&targets, strip_extensions));
        let has_unique_stems =
            |stems: &[String]| stems.iter().collect::<foldhash::HashSet<_>>().len() == stems.len();
        if has_unique_stems(&bare.0)
            && has_unique_stems(&bare.1)
            && sources.iter().chain(&targets).all(is_extension_in_stem)
        {
            (source_stems, target_stems) = bare;
        }
    }

    let build_unpaired_error = |field: &str, file: &InputFile, other: &str| {
        ValidationError::new(
            field,
            format!("{} has no `{other}` file with the same stem", file.display_name),
        )
        .with_help("add the missing file, or narrow the glob")
    };
    let mut unpaired: Vec<_> = target_stems.into_iter().zip(targets).collect();
    let mut pairs = Vec::new();
    for (stem, source) in source_stems.into_iter().zip(sources) {
        let partner = unpaired.iter().position(|(other, _)| *other == stem);
        let partner = partner.ok_or_else(|| build_unpaired_error("source", &source, "target"))?;
        pairs.push(vec![source, unpaired.remove(partner).1]);
    }
    match unpaired.first() {
        Some((_, target)) => Err(build_unpaired_error("target", target, "source")),
        None => Ok(pairs),
    }
}

fn list_stems(files: &[InputFile], shorten: fn(&str) -> &str) -> Vec<String> {
    files.iter().map(|file| shorten(file.stem.as_deref().unwrap_or_default()).into()).collect()
}

/// Whether a wildcard matched the file's extension, which then does not distinguish corpora.
fn is_extension_in_stem(file: &InputFile) -> bool {
    let extension = file.path.extension().unwrap_or_default().to_string_lossy();
    file.stem.as_ref().is_some_and(|stem| stem.ends_with(&*extension))
}

fn strip_extensions(stem: &str) -> &str {
    let unpacked =
        stem.rsplit_once('.').filter(|(_, extension)| COMPRESSED_EXTENSIONS.contains(extension));
    let unpacked = unpacked.map_or(stem, |(rest, _)| rest);
    unpacked.rsplit_once('.').map_or(unpacked, |(rest, _)| rest)
}
