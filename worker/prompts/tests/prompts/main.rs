//! Prompts as a worker writes them.

mod sessions;

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use common::plan::{Cache, Images, Plan, RequestType};
use common::{EndpointId, Image, Lane, Prompt, RegionId, RunId, StepId};
use proto::{Job, Synthetic, Turn, turn};
use serde_json::json;
use tokenstorm_prompts::{History, PromptId, Writer};

fn plan(request: RequestType) -> Plan {
    Plan { seed: 7, requests: vec![request], ..Plan::default() }
}

fn writer(cache: Cache, run_id: u64) -> Writer {
    Writer::new(Arc::new(Plan { cache, ..plan(RequestType::default()) }), RunId(run_id), &[])
        .unwrap()
}

fn turn_of(input: turn::Input) -> Turn {
    Turn { input: Some(input), ..Turn::default() }
}

fn generated(tokens: u32, blocks: &[u64]) -> Turn {
    turn_of(turn::Input::Synthetic(Synthetic {
        tokens,
        shared_blocks: blocks.into(),
        block_tokens: 100,
    }))
}

fn id(index: u64) -> PromptId {
    PromptId { index, ..PromptId::default() }
}

/// As turn `id.turn` of a job, with no history.
fn write(writer: &Writer, id: PromptId, turn: &Turn, tokens_per_word: f64) -> Prompt {
    let alone = Turn { link: Some(Default::default()), ..turn.clone() };
    let job = Job { turns: vec![alone; id.turn as usize + 1], ..Job::default() };
    writer.write(id, &job, tokens_per_word, &History::of(&job))
}

fn first_text(prompt: &Prompt) -> String {
    prompt.messages()[0].text.to_str().into()
}

fn text(writer: &Writer, id: PromptId, turn: &Turn) -> String {
    first_text(&write(writer, id, turn, 1.0))
}

fn first_words(text: &str, count: usize) -> Vec<String> {
    text.split(' ').take(count).map(String::from).collect()
}

#[test]
fn lengths_follow_the_calibration_with_a_steady_share_of_full_stops() {
    let writer = writer(Cache::Cold, 1);
    for words in (1..200).chain([5000]) {
        let turn = generated(words * 2, &[]);
        let text = first_text(&write(&writer, id(words.into()), &turn, 2.0));
        assert_eq!(text.split(' ').count(), words as usize, "{text}");
        assert!(text.matches('.').count().abs_diff(words.div_ceil(12) as usize) <= 1, "{text}");
        assert_eq!(text.contains("Write a"), words >= 8, "{text}");
    }
}

#[test]
fn cold_prompts_differ_from_their_first_words() {
    let (turn, mut seen) = (generated(40, &[]), HashSet::new());
    for run in [writer(Cache::Cold, 1), writer(Cache::Cold, 2)] {
        for [step, endpoint, region, turn_number] in
            [[0; 4], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
        {
            let id = |index| PromptId {
                is_probe: false,
                step: StepId(step),
                lane: Lane { endpoint: EndpointId(endpoint), region: RegionId(region) },
                index,
                turn: turn_number,
            };
            let texts: Vec<_> = (0..1000).map(|index| text(&run, id(index), &turn)).collect();
            let starts: HashSet<_> = texts.iter().map(|text| first_words(text, 2)).collect();
            assert_eq!(starts.len(), 1000);
            assert!(texts.iter().all(|text| seen.insert(first_words(text, 7))));
        }
    }
}

#[test]
fn blocks_are_shared_within_a_run_and_across_runs_only_on_repeat() {
    let start = |cache, run_id, index, blocks: &[u64], words| {
        first_words(&text(&writer(cache, run_id), id(index), &generated(300, blocks)), words)
    };
    let cold = Cache::Cold;
    assert_eq!(start(cold, 1, 0, &[4, 5], 200), start(cold, 1, 1, &[4, 5, 6], 200));
    assert_ne!(start(cold, 1, 0, &[4, 5], 201), start(cold, 1, 1, &[4, 5], 201));
    assert_ne!(start(cold, 1, 0, &[4, 5], 101), start(cold, 1, 0, &[4, 6], 101));
    assert_ne!(start(cold, 1, 0, &[4], 5), start(cold, 2, 0, &[4], 5));
    assert_eq!(start(Cache::Repeat, 1, 0, &[4], 300), start(Cache::Repeat, 2, 0, &[4], 300));
}

#[test]
fn own_prompts_get_a_tag_a_prefix_or_nothing() {
    let turn = turn_of(turn::Input::Text("Why?".into()));
    let distinct = |cache| {
        let writer = writer(cache, 1);
        let texts: HashSet<_> = (0..30).map(|index| text(&writer, id(index), &turn)).collect();
        assert!(texts.iter().all(|text| text.ends_with("Why?")));
        (texts.len(), texts.iter().next().unwrap().split_whitespace().count())
    };
    assert_eq!(distinct(Cache::Cold), (30, 2));
    assert_eq!(distinct(Cache::SharedPrefix { tokens: 50, groups: 3 }), (3, 51));
    assert_eq!(distinct(Cache::Repeat), (1, 1));
}

#[test]
fn a_body_is_tagged_at_its_first_text_only() {
    let body = |text: &str| {
        let parts = json!([{ "type": "image_url", "image_url": { "url": "x" } }, { "text": text }]);
        json!({ "messages": [{ "role": "user", "content": parts }, { "content": "b" }], "tools": [] })
    };
    let writer = writer(Cache::Cold, 1);
    let tagged = text(&writer, id(0), &turn_of(turn::Input::Text("a".into())));
    let own = turn_of(turn::Input::Body(body("a").to_string()));
    let written = write(&writer, id(0), &own, 1.0);
    assert_eq!(written, Prompt::Body(body(&tagged).as_object().unwrap().clone()));
}

#[test]
fn images_are_valid_and_unique() {
    let images = Some(Images { count: 2, width: 1001, height: 700 });
    let plan = Arc::new(plan(RequestType { images, ..RequestType::default() }));
    let (writer, turn) = (Writer::new(plan.clone(), RunId(1), &[]).unwrap(), generated(9000, &[]));
    let write = |id| write(&writer, id, &turn, 1.0).messages()[0].clone();
    let (one, other) = (write(id(0)), write(id(1)));
    let distinct: HashSet<_> = one.images.iter().chain(&other.images).collect();
    assert_eq!(distinct.len(), 4);
    assert!(write(PromptId { turn: 1, ..id(0) }).images.is_empty());

    let Image::Inline { base64, .. } = &one.images[0] else { panic!("a link") };
    let bytes = base64::engine::general_purpose::STANDARD.decode(base64.escaped()).unwrap();
    let mut reader = png::Decoder::new(std::io::Cursor::new(bytes)).read_info().unwrap();
    let frame = reader.next_frame(&mut vec![0; 126 * 700]).unwrap();
    assert_eq!((frame.width, frame.height), (1001, 700));
}

#[test]
fn a_probe_warms_no_cache_for_prompts_that_repeat() {
    let plan = Arc::new(Plan { cache: Cache::Repeat, ..plan(RequestType::default()) });
    let writer = Writer::new(plan, RunId(1), &[]).unwrap();
    let own = Turn {
        input: Some(turn::Input::Text("What is your refund policy?".into())),
        ..Turn::default()
    };
    for turn in [own, generated(100, &[]), generated(1000, &[1])] {
        let [probe, measured] =
            [true, false].map(|is_probe| text(&writer, PromptId { is_probe, ..id(0) }, &turn));
        assert_ne!(probe[..12], measured[..12]);
    }
}

fn assert_exact_lengths(bundle: &[u8]) {
    let writer = Writer::new(Arc::new(plan(RequestType::default())), RunId(1), bundle).unwrap();
    for tokens in (1..150).chain([3000]) {
        for blocks in [&[][..], &[1, 2]] {
            let turn = generated(tokens, blocks);
            let text = first_text(&write(&writer, id(tokens.into()), &turn, 1.7));
            assert_eq!(writer.count(&text), Some(tokens.into()), "{text}");
        }
    }
}

#[test]
fn lengths_are_exact_with_an_openai_vocabulary() {
    assert_exact_lengths(b"r50k_base");
    assert_eq!(writer(Cache::Cold, 1).count("no tokenizer"), None);
}

#[test]
fn lengths_are_exact_where_every_word_is_many_tokens() {
    let letters = (' '..='z').zip(0..).map(|(letter, id)| (letter.to_string(), json!(id)));
    let model =
        json!({ "type": "BPE", "vocab": letters.collect::<serde_json::Map<_, _>>(), "merges": [] });
    let truncation =
        json!({ "direction": "Right", "max_length": 9, "strategy": "LongestFirst", "stride": 0 });
    let json =
        json!({ "version": "1.0", "added_tokens": [], "truncation": truncation, "model": model });
    assert_exact_lengths(json.to_string().as_bytes());
}
