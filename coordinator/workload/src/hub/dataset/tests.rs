use serde_json::{Value, json};

use super::*;
use crate::hub::testing::{COMMIT, Home, OFFLINE, Server, reply};

const SHARED: &str = ".cache/huggingface/hub/datasets--a--b";

fn wanted(name: &str) -> HubDataset {
    HubDataset::parse(&format!("hf:{name}")).unwrap().unwrap()
}

fn described(commit: &str, card: Value, files: &[&str]) -> Value {
    let files: Vec<_> = files.iter().map(|path| json!({"rfilename": path, "size": 3})).collect();
    json!({"id": "a/b", "sha": commit, "cardData": card, "siblings": files})
}

fn ok(body: impl ToString) -> String {
    reply(200, "a: b", &body.to_string())
}

/// The text of all the files, or of the error.
fn read(home: &Home, wanted: &HubDataset, variables: &[(&str, &str)]) -> String {
    let texts: Result<String, Error> = home.with_hub(variables, |hub| {
        let split = Split::find(hub, wanted)?;
        split.check_size()?;
        split.files().map(|path| Ok(fs::read_to_string(path?).unwrap())).collect()
    });
    texts.unwrap_or_else(|error| error.to_string())
}

/// The files that are chosen, or the error.
fn chosen(card: Value, files: &str, adjust: impl FnOnce(&mut HubDataset)) -> String {
    let listing = described(COMMIT, card, &Vec::from_iter(files.split(' ')));
    let mut wanted = wanted("a/b");
    adjust(&mut wanted);
    match choose(&serde_json::from_value(listing).unwrap(), &wanted) {
        Ok(choice) => Vec::from_iter(choice.files.into_iter().map(|file| file.path)).join(" "),
        Err(error) => error.to_string(),
    }
}

#[test]
fn a_split_is_downloaded_at_its_commit_into_the_shared_cache_and_only_once() {
    let listing = described(COMMIT, Value::Null, &["test 2.txt", "train.txt", "test 1.txt"]);
    let (home, hub) = (Home::with(&[]), Server::start(vec![ok(listing), ok("one"), ok("two")]));
    let test = HubDataset { split: Some("test".into()), ..wanted("a/b") };
    assert_eq!(read(&home, &test, &[hub.endpoint(), ("HF_TOKEN", "hf_given")]), "onetwo");
    let heads: Vec<_> = hub.requests.try_iter().collect();
    assert_eq!(heads[0][0], "GET /api/datasets/a/b/revision/main?blobs=true HTTP/1.1");
    assert_eq!(heads[1][0], format!("GET /datasets/a/b/resolve/{COMMIT}/test%201.txt HTTP/1.1"));
    assert!(heads.iter().all(|head| head.contains(&"authorization: Bearer hf_given".into())));
    assert_eq!(home.read(&format!("{SHARED}/refs/main")), COMMIT);
    assert_eq!(home.read(&format!("{SHARED}/snapshots/{COMMIT}/test 2.txt")), "two");
    assert_eq!(read(&home, &test, &[]), "onetwo");
    assert!(read(&home, &wanted("a/b"), &[OFFLINE]).contains("not in the cache"));
}

#[test]
fn a_pinned_commit_is_read_although_the_branch_has_moved() {
    let newer = "f".repeat(40);
    let home = Home::with(&[
        (&format!("{SHARED}/refs/main"), &newer),
        (&format!("{SHARED}/snapshots/{newer}/a.txt"), "new"),
    ]);
    let hub = Server::start(vec![ok(described(COMMIT, Value::Null, &["a.txt"])), ok("old")]);
    let pinned = HubDataset { commit: Some(COMMIT.into()), ..wanted("a/b") };
    assert_eq!(read(&home, &pinned, &[hub.endpoint()]), "old");
    assert!(hub.requests.recv().unwrap()[0].contains(&format!("/revision/{COMMIT}?")));
    assert_eq!(read(&home, &wanted("a/b"), &[OFFLINE]), "new");
}

#[test]
fn what_hf_download_left_is_read_offline_but_not_a_part_of_it() {
    let readme = "---\nconfigs:\n- config_name: x\n  data_files: x/*\n- config_name: y\n  \
                  data_files:\n  - split: test\n    path: y/*\n---\n# A dataset";
    let file = |name: &str| format!("{SHARED}/snapshots/{COMMIT}/{name}");
    let home = Home::with(&[
        (&format!("{SHARED}/refs/main"), COMMIT),
        (&file("README.md"), readme),
        (&file("x/train-00000-of-00002.txt"), "x"),
        (&file("y/test-00000-of-00001.txt"), "y"),
    ]);
    let config = |name: &str| HubDataset { config: Some(name.into()), ..wanted("a/b") };
    assert_eq!(read(&home, &config("y"), &[OFFLINE]), "y");
    assert!(read(&home, &config("x"), &[OFFLINE]).contains("one of 2 files, and only 1 are"));
}

#[test]
fn a_bad_download_is_named_and_not_kept() {
    let listing = || ok(described(COMMIT, Value::Null, &["a.txt"]));
    let huge =
        json!({"sha": COMMIT, "siblings": [{"rfilename": "a.txt", "size": 10_000_000_001_u64}]});
    for (replies, cause) in [
        (vec![listing(), ok("on")], "ended after 2 of 3 bytes"),
        (vec![listing(), ok("<html>")], "larger than 3 bytes"),
        (vec![listing(), reply(401, "a: b", "")], "if the dataset is gated or private"),
        (vec![ok("<html>")], "does not describe a dataset"),
        (vec![ok(described("../up", Value::Null, &["a.txt"]))], "does not describe a dataset"),
        (vec![reply(404, "x-error-code: RevisionNotFound", "")], "dataset has no such revision"),
        (vec![ok(huge)], "come to 11 GB, and the limit is 10 GB"),
    ] {
        let (home, hub) = (Home::with(&[]), Server::start(replies));
        let error = read(&home, &wanted("a/b"), &[hub.endpoint()]);
        assert!(error.contains(cause), "{error}");
        assert!(!home.0.path().join(format!("{SHARED}/snapshots/{COMMIT}/a.txt")).exists());
    }
}

#[test]
fn a_card_says_which_files_are_a_config_and_a_split() {
    let card = json!({"configs": [
        {"config_name": "main", "data_files": [
            {"split": "train_sft", "path": "main/train-*"},
            {"split": "test", "path": ["main/z[0-9].csv", "main/**/test.csv"]}]},
        {"config_name": 2024, "data_dir": "new"},
        {"config_name": "whole", "data_files": "*.jsonl"}]});
    let files =
        "main/train-0.csv main/a/b/test.csv main/z1.csv new/train.csv new/dev.csv all.jsonl";
    for (config, split, expected) in [
        (Some("main"), Some("train_sft"), "main/train-0.csv"),
        (Some("main"), None, "main/z1.csv main/a/b/test.csv"),
        (Some("2024"), Some("validation"), "new/dev.csv"),
        (Some("whole"), None, "all.jsonl"),
        (None, None, r#"set `config` to one of "2024", "main", "whole""#),
        (Some("main"), Some("dev"), r#"it has no split "dev"; it has "test", "train_sft""#),
    ] {
        let choose = |wanted: &mut HubDataset| {
            (wanted.config, wanted.split) = (config.map(String::from), split.map(String::from));
        };
        assert_eq!(chosen(card.clone(), files, choose), expected);
    }
    let mut card = card;
    card["configs"][2]["default"] = true.into();
    assert_eq!(chosen(card, files, |_| {}), "all.jsonl");
}

#[test]
fn without_a_card_the_names_of_files_and_folders_say() {
    for (files, expected) in [
        ("data/gen-00000-of-00001-ab.parquet train.csv", "data/gen-00000-of-00001-ab.parquet"),
        ("en/training/1.json.gz en/test/train.json", "en/training/1.json.gz"),
        ("my_train.jsonl contrain.jsonl val.jsonl", "my_train.jsonl"),
        ("b.csv a.csv notes.txt dataset_info.json README.md .a.csv ../c.csv /d.csv", "a.csv b.csv"),
    ] {
        assert_eq!(chosen(Value::Null, files, |_| {}), expected);
    }
    assert!(chosen(Value::Null, "load.py", |_| {}).contains("refs/convert/parquet"));
    let converted = chosen(Value::Null, "x/partial-dev/0.parquet y/dev/0.parquet", |wanted| {
        (wanted.revision, wanted.config) = ("refs/convert/parquet".into(), Some("x".into()));
    });
    assert_eq!(converted, "x/partial-dev/0.parquet");
}

#[test]
fn files_may_be_named() {
    for (name, expected) in [
        ("a/b/v3.json", "v3.json"),
        ("a/b@v2/old", "old/1.json old/2.json"),
        ("a/b/*/2.*", "old/2.json"),
        (
            "a/b/v4.json",
            r#"it has no file "v4.json"; it has "old/1.json", "old/2.json", "v3.json""#,
        ),
    ] {
        let files = "v3.json old/1.json old/2.json";
        assert_eq!(chosen(Value::Null, files, |it| *it = wanted(name)), expected);
    }
}
