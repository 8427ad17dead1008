//! What a run stores about its files and secrets, to tell on resume whether they have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use common::plan::{Input, Pacing, Plan, TokenizerSource};
use common::{ExposeSecret, RunId, Secrets};
use ring::digest::{Context, SHA256};

/// The files that a plan names and does not hold the contents of.
fn input_files(plan: &Plan) -> BTreeSet<&PathBuf> {
    let mut paths = BTreeSet::new();
    for request in &plan.requests {
        if let Input::Dataset(dataset) = &request.input {
            paths.insert(&dataset.path);
        }
    }
    if let Pacing::Trace { trace, .. } = &plan.load.shape.pacing {
        paths.insert(&trace.path);
    }
    paths.extend(plan.load.sessions.iter().map(|sessions| &sessions.path));
    if let Some(TokenizerSource::File(path)) = &plan.tokenizer {
        paths.insert(path);
    }
    paths
}

/// A pipe can be read only once, so it gets no digest.
pub fn file_digests(plan: &Plan) -> Result<BTreeMap<PathBuf, String>> {
    let digest = |path: &PathBuf| match sha256(path) {
        Ok(digest) => Ok((path.clone(), digest)),
        Err(error) => Err(anyhow!("cannot read {}: {error}", path.display())),
    };
    let files: BTreeSet<_> = plan.variants().flat_map(input_files).collect();
    files.into_iter().filter(|path| path.is_file() || path.is_dir()).map(digest).collect()
}

/// A folder's covers the names and contents of its recordings, so that a new one changes it too.
fn sha256(path: &Path) -> io::Result<String> {
    let (mut digest, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 16]);
    for file in workload::session_files(path)?.iter().filter(|file| file.is_file()) {
        digest.update(file.strip_prefix(path).unwrap_or(file).as_os_str().as_encoded_bytes());
        let mut file = File::open(file)?;
        while let length @ 1.. = file.read(&mut buffer)? {
            digest.update(&buffer[..length]);
        }
    }
    Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Only 16 bits of each hash are kept: enough to notice a change, and too few to recover a key.
pub fn secret_checksums(run: RunId, secrets: &Secrets) -> BTreeMap<String, u16> {
    let checksum = |secret: &str| {
        let mut digest = Context::new(&SHA256);
        digest.update(&run.0.to_le_bytes());
        digest.update(secret.as_bytes());
        let digest = digest.finish();
        u16::from_le_bytes([digest.as_ref()[0], digest.as_ref()[1]])
    };
    secrets.iter().map(|(id, secret)| (id.clone(), checksum(secret.expose_secret()))).collect()
}
