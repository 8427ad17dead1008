use tokenstorm_profile::{STARTER, json_schema, load, missing_cap};

use crate::*;

#[test]
fn every_example_loads_stays_on_loopback_and_resolves_to_itself() {
    let paths = std::fs::read_dir(examples()).unwrap().map(|entry| entry.unwrap().path());
    let profiles =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml"));
    let mut all: Vec<_> = profiles.map(|path| load(&path, &[], u64::MAX).unwrap()).collect();
    assert!(all.len() > 10);
    all.push(try_load(STARTER, &[]).unwrap());
    for loaded in all {
        for target in loaded.plan.endpoints.iter().flat_map(|endpoint| endpoint.targets()) {
            let is_local =
                ["http://127.0.0.1:", "http://localhost:"].map(|url| target.url.starts_with(url));
            assert!(is_local.contains(&true), "{}", target.url);
        }
        assert_eq!(missing_cap(&loaded.plan), None);
        let again = parse(&loaded.resolved_toml, "again", Path::new("/nowhere"), &[], 1).unwrap();
        assert_eq!(again.plan, loaded.plan);
    }
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let text = with("[request]\nprompt = '''\none\ntwo'''");
    assert_eq!(plan(&format!("\u{feff}{}", text.replace('\n', "\r\n")), &[]), plan(&text, &[]));
}

#[test]
fn unreadable_files_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("p.toml");
    let message = || load(&path, &[], 1).unwrap_err().to_string();
    assert_says(&message(), "cannot read");
    std::fs::write(&path, b"\xff\xfes\0").unwrap();
    assert_says(&message(), "save it as UTF-8");
    std::fs::File::create(&path).unwrap().set_len((16 << 20) + 1).unwrap();
    assert_says(&message(), "limit of 16 MB");
}

#[test]
fn the_schema_describes_nested_keys() {
    let schema: serde_json::Value = serde_json::from_str(&json_schema()).unwrap();
    let load = &schema["properties"]["load"];
    assert_eq!(load["additionalProperties"], false);
    assert_eq!(load["properties"]["regions"]["enum"], serde_json::json!(["split", "replicate"]));
}

#[test]
fn a_tokenizer_may_be_a_models_folder_or_a_revision() {
    use common::plan::TokenizerSource::{File, HuggingFace};

    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("models/qwen/tokenizer.json");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(&file, "{}").unwrap();
    let load = |name: &str| {
        let text = format!("tokenizer = '{name}'\n{}", with(""));
        parse(&text, "p.toml", dir.path(), &[], 1).map(|loaded| loaded.plan.tokenizer.unwrap())
    };
    for name in ["models/qwen", "./models/qwen/", "models/qwen/tokenizer.json"] {
        assert_eq!(load(name).unwrap(), File(file.clone()), "{name}");
    }
    for name in ["models/other", "gpt2@v1.0", "a/b@refs/pr/1"] {
        assert_eq!(load(name).unwrap(), HuggingFace(name.into()));
    }
    assert_says(&load("./models").unwrap_err().to_string(), "a folder that has no tokenizer.json");
    assert_says(&load("a/b@../c").unwrap_err().to_string(), "must be a Hugging Face name");
}
