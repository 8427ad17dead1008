//! Which of a dataset's files make up a config and a split, by the rules of the `datasets` library.

use std::collections::{BTreeMap, BTreeSet};

use common::HubDataset;
use regex::Regex;
use serde_json::{Value, json};

use super::listing::{Listing, RepoFile};
use crate::error::{quoted, quoted_list};
use crate::files::{inner_name, plain_text};

/// The branch on which the hub keeps a Parquet copy, with a folder for each config and split.
const CONVERTED: &str = "refs/convert/parquet";
/// Where a split mixes formats, the commonest is read, and of those the first.
const FORMATS: [&str; 7] = ["parquet", "jsonl", "ndjson", "json", "csv", "tsv", "txt"];
const NOT_DATA: [&str; 4] =
    ["config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json"];
/// The words that put a file in a split, in its own name or a folder's.
const SPLIT_WORDS: [(&str, &str); 3] = [
    ("train", "train|training"),
    ("validation", "validation|valid|dev|val"),
    ("test", "test|testing|eval|evaluation"),
];

#[derive(Debug, thiserror::Error)]
pub enum ChoiceError {
    #[error("it has no {key} {}; it has {}", quoted(.name), quoted_list(.names))]
    Unknown { key: &'static str, name: String, names: Vec<String> },
    #[error("set `{key}` to one of {}", quoted_list(.names))]
    NoDefault { key: &'static str, names: Vec<String> },
    #[error(
        "it has no Parquet, JSON, CSV or text file there; if the hub shows its rows, set \
         revision = \"{CONVERTED}\""
    )]
    NoData,
    #[error("{} is one of {shards} files, and only {found} are in the cache", quoted(.file))]
    MissingShards { file: String, shards: usize, found: usize },
}

pub struct Choice {
    /// As in `config "main", split "test", `, or empty for files that were named.
    pub description: String,
    pub files: Vec<RepoFile>,
}

type Files<'a> = Vec<&'a RepoFile>;

pub fn choose(listing: &Listing, wanted: &HubDataset) -> Result<Choice, ChoiceError> {
    let mut data: Files = listing.files.iter().filter(|file| format(file).is_some()).collect();
    data.sort_by_key(|file| &file.path);
    if data.is_empty() {
        return Err(ChoiceError::NoData);
    }
    let (description, files) = match &wanted.file {
        Some(pattern) => {
            let files = matching(&data, "", &json!([pattern, format!("{pattern}/**")]));
            if files.is_empty() {
                let names = data.iter().map(|file| file.path.clone()).collect();
                return Err(ChoiceError::Unknown { key: "file", name: pattern.clone(), names });
            }
            (String::new(), files)
        }
        None => {
            let configs = configs(listing, &data, wanted);
            let marked = configs.iter().find(|(_, config)| config["default"] == true);
            let default = marked.map_or("default".into(), |(name, _)| name.clone());
            let (name, config) = pick("config", configs, &wanted.config, &[&default])?;
            let (split, files) =
                pick("split", splits(&data, &config), &wanted.split, &["train", "test"])?;
            (format!("config {}, split {}, ", quoted(&name), quoted(&split)), files)
        }
    };
    let count = |wanted| files.iter().filter(|file| format(file) == Some(wanted)).count();
    let commonest = FORMATS.into_iter().rev().max_by_key(|&format| count(format));
    let files: Vec<_> =
        files.into_iter().filter(|file| format(file) == commonest).cloned().collect();
    if files.is_empty() {
        return Err(ChoiceError::NoData);
    } else if wanted.file.is_none() {
        check_shards(&files[0], &data)?;
    }
    Ok(Choice { description, files })
}

/// `None` for a file that is not data, or whose path would lead out of the cache.
fn format(file: &RepoFile) -> Option<&'static str> {
    let is_skipped = |step: &str| {
        step.is_empty()
            || step.starts_with('.')
            || step.starts_with("__")
            || NOT_DATA.contains(&step)
    };
    let ending = inner_name(file.path.as_ref()).extension()?;
    let format = FORMATS.into_iter().find(|format| ending.eq_ignore_ascii_case(format));
    format.filter(|_| !file.path.split('/').any(is_skipped))
}

fn pick<T>(
    key: &'static str,
    mut options: BTreeMap<String, T>,
    wanted: &Option<String>,
    defaults: &[&str],
) -> Result<(String, T), ChoiceError> {
    let names: Vec<_> = options.keys().cloned().collect();
    let found = match (wanted, &names[..]) {
        (_, []) => return Err(ChoiceError::NoData),
        (Some(name), _) | (None, [name]) => options.remove_entry(name),
        (None, _) => defaults.iter().find_map(|&name| options.remove_entry(name)),
    };
    found.ok_or(match wanted.clone() {
        Some(name) => ChoiceError::Unknown { key, name, names },
        None => ChoiceError::NoDefault { key, names },
    })
}

/// Each as a card would declare it.
fn configs(listing: &Listing, data: &Files, wanted: &HubDataset) -> BTreeMap<String, Value> {
    if wanted.revision == CONVERTED {
        let mut configs = BTreeMap::<String, Value>::new();
        for file in data {
            if let [config, folder, _] = Vec::from_iter(file.path.split('/'))[..] {
                let split = folder.trim_start_matches("partial-");
                configs.entry(config.into()).or_default()["data_files"][split] =
                    format!("{config}/{folder}/*").into();
            }
        }
        return configs;
    }
    let declared = listing.card["configs"].as_array().into_iter().flatten();
    let named = |config: &Value| Some((plain_text(config.get("config_name")?), config.clone()));
    let declared: BTreeMap<_, _> = declared.filter_map(named).collect();
    if declared.is_empty() { [("default".into(), Value::Null)].into() } else { declared }
}

fn splits<'a>(data: &Files<'a>, config: &Value) -> BTreeMap<String, Files<'a>> {
    let folder = match config["data_dir"].as_str().map(|folder| folder.trim_matches(['.', '/'])) {
        None | Some("") => String::new(),
        Some(folder) => format!("{folder}/"),
    };
    let of = |split: String, patterns| (split, matching(data, &folder, patterns));
    match &config["data_files"] {
        Value::Null => splits_by_name(data, &folder),
        Value::Array(splits) if splits.iter().any(Value::is_object) => {
            splits.iter().map(|split| of(plain_text(&split["split"]), &split["path"])).collect()
        }
        Value::Object(splits) => {
            splits.iter().map(|(name, paths)| of(name.clone(), paths)).collect()
        }
        patterns => [of("train".into(), patterns)].into(),
    }
}

/// The first of these rules that finds a file decides: shards named for their split, folders, files.
/// Otherwise every file is in `train`.
fn splits_by_name<'a>(data: &Files<'a>, folder: &str) -> BTreeMap<String, Files<'a>> {
    let inside = || data.iter().filter_map(|&file| Some((file.path.strip_prefix(folder)?, file)));
    let regex = |pattern: &str| Regex::new(pattern).expect("the pattern is written here");
    let (mut splits, shard) =
        (BTreeMap::<String, Files>::new(), regex("^data/([^/]+)-[0-9]{5}-of-[0-9]{5}[^/]*$"));
    for (path, file) in inside() {
        if let Some(found) = shard.captures(path) {
            splits.entry(found[1].into()).or_default().push(file);
        }
    }
    for after_word in ["([-._ 0-9][^/]*)?/", "[-._ 0-9][^/]*$"] {
        if splits.is_empty() {
            for (split, words) in SPLIT_WORDS {
                let rule = regex(&format!("(^|[-._ 0-9/])({words}){after_word}"));
                for (_, file) in inside().filter(|(path, _)| rule.is_match(path)) {
                    splits.entry(split.into()).or_default().push(file);
                }
            }
        }
    }
    if splits.is_empty() {
        splits.insert("train".into(), inside().map(|(_, file)| file).collect());
    }
    splits
}

/// The files under `folder` that match a pattern or a list of them, each once.
fn matching<'a>(data: &Files<'a>, folder: &str, patterns: &Value) -> Files<'a> {
    let patterns = patterns.as_array().map_or(std::slice::from_ref(patterns), Vec::as_slice);
    let of_pattern = |pattern: Regex| {
        let matches = move |path: &str| pattern.is_match(path);
        data.iter().filter(move |file| file.path.strip_prefix(folder).is_some_and(&matches))
    };
    let files = patterns.iter().filter_map(|pattern| glob(pattern.as_str()?)).flat_map(of_pattern);
    let mut seen = BTreeSet::new();
    files.filter(|file| seen.insert(&file.path)).copied().collect()
}

fn glob(pattern: &str) -> Option<Regex> {
    let wildcards = [
        (r"\*\*/", "(.*/)?"),
        (r"\*\*", ".*"),
        (r"\*", "[^/]*"),
        (r"\?", "[^/]"),
        (r"\[!", "[^"),
        (r"\[", "["),
        (r"\]", "]"),
        (r"\-", "-"),
    ];
    let escaped = regex::escape(pattern.trim_start_matches("./"));
    let pattern = wildcards.iter().fold(escaped, |pattern, (from, to)| pattern.replace(from, to));
    Regex::new(&format!("^{pattern}$")).ok()
}

/// A listing made from a cache has only what was downloaded, and such files have no stated size.
fn check_shards(first: &RepoFile, data: &Files) -> Result<(), ChoiceError> {
    let shard_of = |file: &RepoFile| {
        let (start, rest) = file.path.rsplit_once("-of-")?;
        let shards: usize = rest.get(..5)?.parse().ok()?;
        Some((start.trim_end_matches(|digit: char| digit.is_ascii_digit()).to_owned(), shards))
    };
    let Some(set) = shard_of(first).filter(|_| first.bytes.is_none()) else { return Ok(()) };
    match data.iter().filter(|file| shard_of(file).as_ref() == Some(&set)).count() {
        found if found < set.1 => {
            Err(ChoiceError::MissingShards { file: first.path.clone(), shards: set.1, found })
        }
        _ => Ok(()),
    }
}
