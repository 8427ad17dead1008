use common::HubDataset;
use common::plan::Dataset;

use crate::*;

fn with_dataset(value: &str) -> String {
    with(&format!("[request]\ndataset = {value}"))
}

fn dataset(value: &str, overrides: &[&str]) -> Dataset {
    plan(&with_dataset(value), overrides).requests[0].dataset().unwrap().clone()
}

#[test]
fn a_dataset_may_be_on_hugging_face() {
    let some = |text: &str| Some(text.to_owned());
    let main = HubDataset { name: "a/b".into(), revision: "main".into(), ..HubDataset::default() };
    for (value, expected) in [
        ("'hf:a/b'", main.clone()),
        ("'https://huggingface.co/datasets/a/b/'", main.clone()),
        (
            "'hf://datasets/a/b@v2/en/*.json'",
            HubDataset { revision: "v2".into(), file: some("en/*.json"), ..main.clone() },
        ),
        (
            "{ path = 'hf:a/b', config = 'en', split = 'test', revision = 'refs/pr/1' }",
            HubDataset {
                revision: "refs/pr/1".into(),
                config: some("en"),
                split: some("test"),
                ..main.clone()
            },
        ),
    ] {
        assert_eq!(dataset(value, &[]).hub, Some(expected.into()), "{value}");
    }
}

#[test]
fn a_doubtful_name_is_refused() {
    for (value, cause) in [
        ("'openai/gsm8k'", "write \"hf:openai/gsm8k\""),
        ("'hf:gsm8k'", "must look like hf:owner/name"),
        ("{ path = 'hf:a/b', revision = '../c' }", "must be a branch, a tag or a commit"),
        ("{ path = 'hf:a/b@v1', revision = 'v2' }", "keep one"),
        ("{ path = 'hf:a/b/c.json', split = 'test' }", "cannot go with a file's name"),
        ("{ path = 'data/questions.jsonl', split = 'test' }", "is for a dataset on Hugging Face"),
    ] {
        assert_says(&error(&with_dataset(value), &[]), cause);
    }
}

#[test]
fn recorded_lengths_are_used_unless_the_profile_states_one() {
    assert!(dataset("'data/questions.jsonl'", &[]).recorded_lengths);
    assert!(!dataset("'data/questions.jsonl'", &["request.output_tokens=128"]).recorded_lengths);
}

#[test]
fn images_that_a_worker_could_not_hold_are_refused() {
    let images = |count| {
        with(&format!("[request]\nimages = {{ width = 8192, height = 8192, count = {count} }}"))
    };
    assert_eq!(plan(&images(5), &[]).requests[0].images.unwrap().bytes() >> 20, 53);
    assert_says(&error(&images(100), &[]), "`images` come to 1068 MiB in each request");
}
