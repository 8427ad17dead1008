//! Gets a model's `tokenizer.json` from Hugging Face.

#[cfg(test)]
mod tests;

use std::fs;

use common::HubModel;
use text::Tokenizer;

use super::error::{LoadError, MAX_BUNDLE_BYTES};
use crate::hub::{Hub, Kind, Repo, RepoCache, write_whole};

const FILE: &str = "tokenizer.json";

/// A cached file wins without a look at the hub, so that a resumed run counts as it did.
pub fn tokenizer_json(hub: &Hub, model: &str) -> Result<Vec<u8>, LoadError> {
    let HubModel { name, revision } = HubModel::parse(model).ok_or(LoadError::MalformedName)?;
    let repo = Repo { kind: Kind::Model, name, revision };
    let shared = hub.shared_cache().map(|root| RepoCache::new(&root, repo));
    let shared_file = || {
        let shared = shared.as_ref()?;
        Some(shared.snapshot(&shared.commit(revision)?).join(FILE))
    };
    let own_name = if revision == "main" { name } else { model };
    let own_file = hub.own_cache().map(|root| root.join("tokenizers").join(own_name).join(FILE));
    if let Some(json) = shared_file().iter().chain(&own_file).find_map(|path| fs::read(path).ok()) {
        return Ok(json);
    }

    let mut json = Vec::new();
    let commit = hub.download_file(repo, FILE, MAX_BUNDLE_BYTES as u64, &mut json)?;
    // A proxy's error page must not be cached.
    Tokenizer::load(&json)?;
    let share = || {
        shared.as_ref()?.remember(revision, &commit?)?;
        write_whole(&shared_file()?, &json).ok()
    };
    // A cache that cannot be written only costs another download.
    if let (None, Some(path)) = (share(), own_file) {
        let _ = write_whole(&path, &json);
    }
    Ok(json)
}
