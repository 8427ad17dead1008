use std::fs;

use rusqlite::Connection;

use super::*;
use crate::file::{NAME, side_file};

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

/// A copy of these files of a journal whose writer was killed, named by their suffixes.
fn copy_after_a_crash(suffixes: &[&str]) -> tempfile::TempDir {
    let [original, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut journal = Journal::create(original.path(), &spec()).unwrap();
    let ended = Commit { log: RunLog { ended: true, ..log_at(1) }, ..Commit::default() };
    journal.commit(&ended).unwrap();
    journal.close().unwrap();
    let (mut journal, _) = Journal::reopen(original.path()).unwrap();
    (2..=4).for_each(|second| journal.commit(&commit_at(second)).unwrap());
    drop(journal);
    for suffix in suffixes {
        fs::copy(side_file(original.path(), suffix), side_file(copy.path(), suffix)).unwrap();
    }
    copy
}

#[track_caller]
fn assert_is_incomplete(dir: &Path) {
    assert!(!Reader::open(dir).unwrap().is_complete());
    assert!(matches!(Journal::reopen(dir), Err(Error::Incomplete(_))));
    assert!(matches!(Journal::reopen(dir), Err(Error::Incomplete(_))));
}

#[test]
fn a_copy_without_its_log_is_not_carried_on() {
    assert_is_incomplete(copy_after_a_crash(&[""]).path());
    assert_is_incomplete(copy_after_a_crash(&["", "-latest"]).path());
}

#[test]
fn a_copy_whose_log_is_cut_short_is_not_carried_on() {
    let copy = copy_after_a_crash(&["", "-wal", "-latest"]);
    let log = fs::File::options().write(true).open(side_file(copy.path(), "-wal")).unwrap();
    log.set_len(log.metadata().unwrap().len() - 1).unwrap();
    assert_is_incomplete(copy.path());
}

#[test]
fn a_copy_with_its_log_is_carried_on() {
    for suffixes in [&["", "-wal"][..], &["", "-wal", "-latest"]] {
        let copy = copy_after_a_crash(suffixes);
        assert!(Reader::open(copy.path()).unwrap().is_complete());
        assert_eq!(Journal::reopen(copy.path()).unwrap().1.log, log_at(4));
    }
}

#[test]
fn a_log_that_another_program_merged_is_not_missed() {
    let copy = copy_after_a_crash(&["", "-wal", "-latest"]);
    Connection::open(copy.path().join(NAME)).unwrap().execute_batch("DELETE FROM events").unwrap();
    assert!(!side_file(copy.path(), "-wal").exists());
    assert_eq!(Journal::reopen(copy.path()).unwrap().1.log, log_at(4));
}

#[cfg(target_os = "linux")]
#[test]
fn a_journal_that_was_moved_closes_without_touching_the_one_in_its_place() {
    let parent = tempfile::tempdir().unwrap();
    let [dir, moved] = ["run", "moved"].map(|name| parent.path().join(name));
    let mut first = Journal::create(&dir, &spec()).unwrap();
    first.commit(&commit_at(1)).unwrap();
    fs::rename(&dir, &moved).unwrap();
    let mut second = Journal::create(&dir, &spec()).unwrap();
    (1..=3).for_each(|time| second.commit(&commit_at(time)).unwrap());
    first.commit(&commit_at(2)).unwrap();
    first.close().unwrap();
    drop(second);
    assert_eq!(fs::read_dir(&moved).unwrap().count(), 1);
    assert_eq!([moved, dir].map(|dir| contents(&dir).state.log), [log_at(2), log_at(3)]);
}
