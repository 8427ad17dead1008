use std::fs;

use rusqlite::Connection;

use super::*;
use crate::file::NAME;

fn refusals(dir: &Path) -> [Error; 2] {
    [Reader::open(dir).unwrap_err(), Journal::reopen(dir).err().unwrap()]
}

#[test]
fn a_directory_has_one_run_and_one_coordinator() {
    let parent = tempfile::tempdir().unwrap();
    let dir = &parent.path().join("runs/first");
    assert!(!exists(dir));
    assert!(matches!(refusals(dir), [Error::Missing(_), Error::Missing(_)]));
    let journal = Journal::create(dir, &spec()).unwrap();
    assert!(exists(dir));
    assert!(matches!(Journal::reopen(dir), Err(Error::InUse(_))));
    assert!(matches!(Journal::create(dir, &spec()), Err(Error::InUse(_))));
    journal.close().unwrap();
    assert!(matches!(Journal::create(dir, &RunSpec::default()), Err(Error::Exists(_))));
    assert_eq!(contents(dir).state.spec, spec());
    let files: Vec<_> =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(files, [NAME]);
}

#[test]
fn what_a_deleted_or_half_made_journal_left_is_ignored() {
    let dir = tempfile::tempdir().unwrap();
    Journal::create(dir.path(), &spec()).unwrap().commit(&commit_at(1)).unwrap();
    fs::rename(dir.path().join(NAME), dir.path().join(format!("{NAME}-new"))).unwrap();
    Journal::create(dir.path(), &RunSpec::default()).unwrap();
    assert_eq!(contents(dir.path()), Contents::default());
}

#[test]
fn other_files_are_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(NAME);
    Connection::open(&path).unwrap().execute_batch("CREATE TABLE run (x)").unwrap();
    for bytes in [fs::read(&path).unwrap(), b"some text, but no database".to_vec(), Vec::new()] {
        fs::write(&path, &bytes).unwrap();
        assert!(matches!(refusals(dir.path()), [Error::NotAJournal(_), Error::NotAJournal(_)]));
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn a_newer_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let journal = Journal::create(dir.path(), &spec()).unwrap();
    journal.db.pragma_update(None, "user_version", 2).unwrap();
    journal.close().unwrap();
    for error in refusals(dir.path()) {
        assert!(matches!(error, Error::Newer { found: 2, .. }), "{error}");
    }
}

#[test]
fn a_reader_keeps_its_snapshot_while_the_run_goes_on_and_ends() {
    let dir = tempfile::tempdir().unwrap();
    let mut journal = Journal::create(dir.path(), &spec()).unwrap();
    journal.commit(&commit_at(1)).unwrap();
    let (before, reader) = (contents(dir.path()), Reader::open(dir.path()).unwrap());
    journal.commit(&commit_at(60)).unwrap();
    journal.close().unwrap();
    assert!(reader.contents().unwrap() == before);
    assert_eq!(records(&reader).len() as u64, before.state.records_kept);
    assert_eq!(contents(dir.path()).state.log, log_at(60));
}
