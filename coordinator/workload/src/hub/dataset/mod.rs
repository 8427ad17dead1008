//! A dataset's files, from the cache or the hub.

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use common::HubDataset;
use common::plan::{Input, Plan};

use super::cache::{RepoCache, draft_of, write_whole};
use super::client::Hub;
use super::error::HubError;
use super::listing::{Listing, RepoFile};
use super::repo::{Kind, Repo, is_commit};
use super::splits::{Choice, ChoiceError, choose};
use crate::Error;

const MAX_LISTING_BYTES: u64 = 64 << 20;
/// The most that is downloaded for one split, unless only its first rows are asked for.
const MAX_DOWNLOAD_GB: u64 = 10;
/// The hub takes no larger file.
const MAX_FILE_BYTES: u64 = 500_000_000_000;

#[derive(Debug, thiserror::Error)]
enum DatasetError {
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error(transparent)]
    Choice(#[from] ChoiceError),
    #[error("the reply does not describe a dataset; check HF_ENDPOINT and any proxy")]
    NotAListing,
    #[error(
        "its files come to {0} GB, and the limit is {MAX_DOWNLOAD_GB} GB; set `max_rows`, or name \
         one of its files"
    )]
    TooLarge(u64),
    #[error("the download ended after {got} of {stated} bytes; try again")]
    CutShort { got: u64, stated: u64 },
}

fn explain(dataset: &HubDataset, cause: DatasetError) -> Error {
    Error::HubDataset { name: dataset.name.clone(), cause: cause.to_string() }
}

/// Writes into the plan which commit each of its datasets is read at, so that a resumed run sends
/// the same rows even if the branch has moved.
pub fn pin_datasets(plan: &mut Plan) -> Result<(), Error> {
    for request in &mut plan.requests {
        if let Input::Dataset(dataset) = &mut request.input
            && let Some(wanted) = &mut dataset.hub
        {
            let hub = Hub::from_environment();
            let listing = listing(&hub, wanted).map_err(|cause| explain(wanted, cause))?;
            wanted.commit = Some(listing.commit);
        }
    }
    plan.other_variants.iter_mut().map(Arc::make_mut).try_for_each(pin_datasets)
}

/// The files that were asked for. Each is downloaded only when it is needed.
pub struct Split<'a> {
    hub: &'a Hub<'a>,
    wanted: &'a HubDataset,
    commit: String,
    choice: Choice,
}

impl<'a> Split<'a> {
    pub fn find(hub: &'a Hub<'a>, wanted: &'a HubDataset) -> Result<Self, Error> {
        let find = || {
            let listing = listing(hub, wanted)?;
            Ok(Self { hub, wanted, choice: choose(&listing, wanted)?, commit: listing.commit })
        };
        find().map_err(|cause| explain(wanted, cause))
    }

    /// Says what was chosen.
    pub fn description(&self) -> String {
        let (Choice { description, files }, commit) = (&self.choice, &self.commit[..7]);
        let noun = if files.len() == 1 { "file" } else { "files" };
        format!("{description}{} {noun} at commit {commit}", files.len())
    }

    /// Refuses a split that is too large to download whole.
    pub fn check_size(&self) -> Result<(), Error> {
        let missing = self.choice.files.iter().filter(|file| self.cached(file).is_none());
        let bytes = missing.filter_map(|file| file.bytes).fold(0, u64::saturating_add);
        match bytes.div_ceil(1_000_000_000) {
            ..=MAX_DOWNLOAD_GB => Ok(()),
            size => Err(explain(self.wanted, DatasetError::TooLarge(size))),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = Result<PathBuf, Error>> {
        let path = |file| self.cached(file).map_or_else(|| self.download(file), Ok);
        self.choice.files.iter().map(move |file| path(file).map_err(|it| explain(self.wanted, it)))
    }

    fn places(&self, file: &RepoFile) -> Vec<PathBuf> {
        let place = |cache: &RepoCache| cache.snapshot(&self.commit).join(&file.path);
        caches(self.hub, self.wanted).iter().map(place).collect()
    }

    fn cached(&self, file: &RepoFile) -> Option<PathBuf> {
        self.places(file).into_iter().find(|path| path.is_file())
    }

    fn download(&self, file: &RepoFile) -> Result<PathBuf, DatasetError> {
        let mut place = Err(io::Error::other("there is no home directory"));
        for path in self.places(file) {
            place = place.or_else(|_| Ok((draft_of(&path)?, path)));
        }
        let (mut draft, path) = place.map_err(HubError::Save)?;
        let repo = Repo { revision: &self.commit, ..repo(self.wanted) };
        self.hub.download_file(
            repo,
            &file.path,
            file.bytes.unwrap_or(MAX_FILE_BYTES),
            &mut draft,
        )?;
        let got = draft.as_file().metadata().map_err(HubError::Save)?.len();
        if let Some(stated) = file.bytes.filter(|&stated| stated != got) {
            return Err(DatasetError::CutShort { got, stated });
        }
        draft.persist(&path).map_err(|error| HubError::Save(error.error))?;
        Ok(path)
    }
}

fn repo(dataset: &HubDataset) -> Repo<'_> {
    Repo { kind: Kind::Dataset, name: &dataset.name, revision: &dataset.revision }
}

/// The shared cache, and then our own.
fn caches(hub: &Hub, dataset: &HubDataset) -> Vec<RepoCache> {
    let roots = hub.shared_cache().into_iter().chain(hub.own_cache());
    roots.map(|root| RepoCache::new(&root, repo(dataset))).collect()
}

/// A cached revision wins without a look at the hub, so that one run can be compared with the next.
fn listing(hub: &Hub, wanted: &HubDataset) -> Result<Listing, DatasetError> {
    let caches = caches(hub, wanted);
    let cached_commit = || caches.iter().find_map(|cache| cache.commit(&wanted.revision));
    let commit = wanted.commit.clone().filter(|commit| is_commit(commit)).or_else(cached_commit);
    let place = |commit: &str| Some(caches.last()?.0.join(format!("listings/{commit}.json")));
    let parse = |json: &[u8]| {
        serde_json::from_slice(json).ok().filter(|listing: &Listing| is_commit(&listing.commit))
    };
    if let Some(listing) = commit.as_ref().and_then(|it| parse(&fs::read(place(it)?).ok()?)) {
        return Ok(listing);
    }
    let revision = commit.as_ref().unwrap_or(&wanted.revision);
    let json = match hub.describe(Repo { revision, ..repo(wanted) }, MAX_LISTING_BYTES) {
        Ok(json) => json,
        Err(error) => {
            let downloaded = |cache| Listing::of_download(cache, commit.as_ref()?);
            return Ok(caches.iter().find_map(downloaded).ok_or(error)?);
        }
    };
    let listing = parse(&json).filter(|listing| commit.iter().all(|it| *it == listing.commit));
    let listing = listing.ok_or(DatasetError::NotAListing)?;
    // A cache that cannot be written only costs another request.
    caches.iter().find_map(|cache| cache.remember(&wanted.revision, &listing.commit));
    if let Some(path) = place(&listing.commit) {
        let _ = write_whole(&path, &json);
    }
    Ok(listing)
}
