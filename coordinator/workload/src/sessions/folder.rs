//! The files that `load.sessions` names.

use std::io;
use std::path::{Path, PathBuf};

const EXTENSIONS: [&str; 4] = ["json", "jsonl", "ndjson", "parquet"];
/// This also ends a loop of links.
const MAX_DEPTH: usize = 8;

/// The file itself, or a folder's recordings at any depth, in order of their names.
pub fn session_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    match path.is_dir() {
        true => list(path, MAX_DEPTH, &mut files)?,
        false => files.push(path.into()),
    }
    Ok(files)
}

fn list(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let paths = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // Archives made on a Mac bring hidden twins of their files, and a run may be saved here.
        if name.starts_with('.') || name == "__macosx" || path.join("journal.sqlite").exists() {
            continue;
        }
        let mut endings = name.rsplit('.').skip_while(|ending| ["gz", "zst"].contains(ending));
        if path.is_dir() {
            let depth = depth.checked_sub(1).ok_or_else(|| {
                io::Error::other(format!("it has folders more than {MAX_DEPTH} deep"))
            })?;
            list(&path, depth, files)?;
        } else if endings.next().is_some_and(|ending| EXTENSIONS.contains(&ending)) {
            files.push(path);
        }
    }
    Ok(())
}
