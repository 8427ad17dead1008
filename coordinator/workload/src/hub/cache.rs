//! One repository's folder, laid out as in the cache that Hugging Face's tools share.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::repo::{Repo, is_commit};

pub struct RepoCache(pub PathBuf);

impl RepoCache {
    pub fn new(root: &Path, repo: Repo) -> Self {
        Self(root.join(repo.folder()))
    }

    /// The commit that a revision stood for when it was first downloaded.
    pub fn commit(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.into());
        }
        let commit = fs::read_to_string(self.0.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    /// Fails if the revision is known as another commit: moving it would hide the weights that a
    /// server has cached under the earlier one.
    pub fn remember(&self, revision: &str, commit: &str) -> Option<()> {
        match self.commit(revision) {
            Some(known) => (known == commit).then_some(()),
            None if is_commit(commit) => {
                write_whole(&self.0.join("refs").join(revision), commit.as_bytes()).ok()
            }
            None => None,
        }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.0.join("snapshots").join(commit)
    }
}

/// A file to fill and then persist as `path`, so that no reader sees a part of it. The umask
/// decides who may read it.
pub fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(directory)
}

pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = draft_of(path)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
