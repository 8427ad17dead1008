//! The names of models and datasets on Hugging Face.

use serde::{Deserialize, Serialize};

/// Its parts are safe in a URL and as paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HubModel<'a> {
    /// `owner/model`.
    pub name: &'a str,
    /// A branch, a tag or a commit.
    pub revision: &'a str,
}

impl<'a> HubModel<'a> {
    /// Reads `owner/model` or `owner/model@revision`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let is_word = |word: &str| {
            word.starts_with(|letter: char| letter.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        // Any other name without an owner is more likely a misspelt vocabulary.
        let is_name = name == "gpt2"
            || name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model));
        (is_name && revision.split('/').all(is_word)).then_some(Self { name, revision })
    }
}

/// Its name and revision are safe in a URL and as paths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct HubDataset {
    /// `owner/dataset`.
    pub name: String,
    pub revision: String,
    /// A file, a folder or a pattern, in place of a config and a split.
    pub file: Option<String>,
    pub config: Option<String>,
    pub split: Option<String>,
    /// What the revision stood for when the run began.
    pub commit: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("must look like hf:owner/name, hf:owner/name@revision or hf:owner/name/file")]
pub struct MalformedHubName;

impl HubDataset {
    /// `None` if the text is the path of a file on disk.
    pub fn parse(text: &str) -> Option<Result<Self, MalformedHubName>> {
        let starts = ["hf://datasets/", "https://huggingface.co/datasets/", "hf://", "hf:"];
        let mut parts = starts.iter().find_map(|start| text.strip_prefix(start))?.splitn(3, '/');
        let repo = Vec::from_iter(parts.by_ref().take(2)).join("/");
        let dataset = |HubModel { name, revision }| Self {
            name: name.into(),
            revision: revision.into(),
            file: parts.next().filter(|file| !file.is_empty()).map(String::from),
            ..Self::default()
        };
        Some(HubModel::parse(&repo).map(dataset).ok_or(MalformedHubName))
    }
}
