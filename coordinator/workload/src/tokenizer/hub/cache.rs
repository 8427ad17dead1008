//! Where one model's tokenizer is kept: in the cache that Hugging Face's tools share, or else in
//! our own.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use common::HubModel;

pub struct Cache<'a> {
    revision: &'a str,
    /// The model's folder in the shared cache.
    shared: Option<PathBuf>,
    own_file: Option<PathBuf>,
}

impl<'a> Cache<'a> {
    pub fn new(model: HubModel<'a>, shared: Option<PathBuf>, own: Option<PathBuf>) -> Self {
        let HubModel { name, revision } = model;
        let own_name = if revision == "main" { name.into() } else { format!("{name}@{revision}") };
        Self {
            revision,
            shared: shared.map(|root| root.join(format!("models--{}", name.replace('/', "--")))),
            own_file: own.map(|root| root.join(own_name).join("tokenizer.json")),
        }
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let shared = self.known_commit().and_then(|commit| self.snapshot_file(&commit));
        shared.iter().chain(&self.own_file).find_map(|path| fs::read(path).ok())
    }

    /// A cache that cannot be written only costs another download.
    pub fn write(&self, json: &[u8], commit: Option<&str>) {
        let is_shared = commit.and_then(|commit| self.write_shared(json, commit)).is_some();
        if let Some(path) = self.own_file.as_ref().filter(|_| !is_shared) {
            let _ = write_whole(path, json);
        }
    }

    fn write_shared(&self, json: &[u8], commit: &str) -> Option<()> {
        let known = self.known_commit();
        // Moving a ref would hide the weights that a server has cached under the earlier commit.
        if !is_commit(commit) || known.as_ref().is_some_and(|known| known != commit) {
            return None;
        }
        write_whole(&self.snapshot_file(commit)?, json).ok()?;
        match known {
            Some(_) => Some(()),
            None => write_whole(&self.ref_file()?, commit.as_bytes()).ok(),
        }
    }

    fn known_commit(&self) -> Option<String> {
        if is_commit(self.revision) {
            return Some(self.revision.into());
        }
        Some(fs::read_to_string(self.ref_file()?).ok()?.trim().into())
    }

    fn ref_file(&self) -> Option<PathBuf> {
        Some(self.shared.as_ref()?.join("refs").join(self.revision))
    }

    fn snapshot_file(&self, commit: &str) -> Option<PathBuf> {
        Some(self.shared.as_ref()?.join("snapshots").join(commit).join("tokenizer.json"))
    }
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// No reader sees a part of the file. The umask decides who may read it.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let permissions = fs::Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(directory)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
