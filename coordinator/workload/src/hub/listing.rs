//! What one commit of a dataset holds: its files, and the configs that its card declares.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use yaml_rust2::{Yaml, YamlLoader};

use super::cache::RepoCache;

/// In the form in which the hub describes a dataset.
#[derive(Deserialize)]
pub struct Listing {
    #[serde(rename = "sha")]
    pub commit: String,
    #[serde(rename = "siblings")]
    pub files: Vec<RepoFile>,
    /// The header of its README.
    #[serde(rename = "cardData", default)]
    pub card: Value,
}

#[derive(Clone, Deserialize)]
pub struct RepoFile {
    #[serde(rename = "rfilename")]
    pub path: String,
    #[serde(rename = "size")]
    pub bytes: Option<u64>,
}

impl Listing {
    /// From what `hf download` has left in a cache.
    pub fn of_download(cache: &RepoCache, commit: &str) -> Option<Self> {
        let snapshot = cache.snapshot(commit);
        let files = listed_files(&cache.0.join(format!("trees/{commit}.json")));
        let files = files.unwrap_or_else(|| files_in(&snapshot, ""));
        let readme = fs::read_to_string(snapshot.join("README.md"));
        // Without its card, the files of several configs could be taken for one.
        if files.is_empty() || readme.is_err() && files.iter().any(|it| it.path == "README.md") {
            return None;
        }
        let card = readme.ok().and_then(|readme| card(&readme)).unwrap_or_default();
        Some(Self { commit: commit.into(), files, card })
    }
}

/// Newer versions of `hf download` keep a list of all the files, downloaded or not.
fn listed_files(tree: &Path) -> Option<Vec<RepoFile>> {
    let tree: Value = serde_json::from_slice(&fs::read(tree).ok()?).ok()?;
    let file = |(path, about): (&String, &Value)| RepoFile {
        path: path.clone(),
        bytes: about["size"].as_u64(),
    };
    Some(tree["files"].as_object()?.iter().map(file).collect())
}

fn files_in(snapshot: &Path, folder: &str) -> Vec<RepoFile> {
    let entries = fs::read_dir(snapshot.join(folder)).into_iter().flatten().flatten();
    let files = entries.flat_map(|entry| {
        let path = format!("{folder}{}", entry.file_name().display());
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => files_in(snapshot, &(path + "/")),
            false => vec![RepoFile { path, bytes: None }],
        }
    });
    files.collect()
}

fn card(readme: &str) -> Option<Value> {
    let header = readme.trim_start_matches('\u{feff}').trim_start().strip_prefix("---")?;
    Some(json_of(YamlLoader::load_from_str(header.split_once("\n---")?.0).ok()?.pop()?))
}

fn json_of(yaml: Yaml) -> Value {
    match yaml {
        Yaml::String(text) | Yaml::Real(text) => text.into(),
        Yaml::Integer(number) => number.into(),
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Array(items) => items.into_iter().map(json_of).collect(),
        Yaml::Hash(fields) => {
            let field = |(name, value): (Yaml, Yaml)| Some((name.into_string()?, json_of(value)));
            Value::Object(fields.into_iter().filter_map(field).collect())
        }
        _ => Value::Null,
    }
}
