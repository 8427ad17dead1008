use common::plan::TokenizerSource;

use super::*;

#[test]
fn a_good_tokenizer_travels_to_workers_without_a_note() {
    let tokenizer = Some(TokenizerSource::OpenAi("r50k_base".into()));
    let workload = open(&Plan { tokenizer, ..plan(vec![request(1.0, 1, 1)]) });
    assert_eq!((workload.tokenizer_bundle(), workload.notes()), (&b"r50k_base"[..], &[][..]));
}

#[test]
fn a_bad_tokenizer_is_refused_with_the_cause() {
    let (_directory, path) = saved("tokenizer.json", "{}");
    for (source, cause) in [
        (TokenizerSource::File(path), "not a usable tokenizer.json"),
        (TokenizerSource::OpenAi("o100k".into()), "o200k_base"),
        (TokenizerSource::HuggingFace("../up".into()), "owner/model"),
    ] {
        assert_says(
            &refusal(&Plan { tokenizer: Some(source), ..plan(vec![request(1.0, 1, 1)]) }),
            cause,
        );
    }
}
