//! The shortcut for repeated events, against the full parse.

use common::plan::{Api, CustomApi, Endpoint};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// `@` stands for a string's content and `#` for a number.
const EVENTS: [(Api, &str); 12] = [
    (
        Api::OpenaiChat,
        r#"{"id":"c1","created":#,"choices":[{"index":0,"delta":{"content":"@"},"finish_reason":null}],"usage":null,"obfuscation":"@"}"#,
    ),
    (Api::OpenaiChat, r#"{"created": #, "choices": [{"delta": {"reasoning_content": "@"}}]}"#),
    (
        Api::OpenaiChat,
        r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"@"}}]}}]}"#,
    ),
    (
        Api::OpenaiCompletions,
        r#"{"choices":[{"text":"@"}],"usage":{"prompt_tokens":0,"completion_tokens":0}}"#,
    ),
    (
        Api::OpenaiResponses,
        r#"{"type":"response.output_text.delta","sequence_number":#,"delta":"@","obfuscation":"@"}"#,
    ),
    (
        Api::Anthropic,
        r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"@"}}"#,
    ),
    (
        Api::Gemini,
        r#"{"candidates":[{"content":{"parts":[{"text":"@"}]}}],"usageMetadata":{"promptTokenCount":7,"candidatesTokenCount":#,"totalTokenCount":#,"thoughtsTokenCount":3}}"#,
    ),
    (
        Api::Ollama,
        r#"{"created_at":"@","message":{"role":"assistant","content":"@"},"done":false}"#,
    ),
    (Api::Custom, r#"{"created":#,"out":[{"text":"@"}]}"#),
    // These hold values that are read, so a changed one must not pass for a repeat.
    (
        Api::OpenaiChat,
        r#"{"choices":[{"delta":{"tool_calls":[{"id":"@","function":{"name":"f","arguments":"@"}}]}}]}"#,
    ),
    (Api::Custom, r#"{"id":#,"out":[{"text":"@"}]}"#),
    (
        Api::OpenaiChat,
        r#"{"choices":[{"delta":{"content":"@"}}],"usage":{"prompt_tokens":7,"completion_tokens":#}}"#,
    ),
];
const ALWAYS_REPEATED: usize = 9;
/// What comes before and after an event's JSON.
const FRAMES: [(&[u8], &[u8]); 3] =
    [(b"data: ", b"\n\n"), (b"data:", b"\r\n\r\n"), (b"event: delta\ndata: ", b"\n\n")];

const STRINGS: [&str; 7] =
    ["a", " word", "é🦀", r"\n\\", r#"\"id\":1,\"error\":\"x"#, r"\ud83e", r"\u00e9"];
const ODD_STRINGS: [&str; 9] = [
    "",
    "\\",
    r"\x",
    r"\u12",
    "\t",
    r#"a","error":"boom"#,
    r#"a"},"finish_reason":"stop","x":{"y":"z"#,
    r#"a"},"done":true,"x":{"y":"z"#,
    r#"a","usage":{"completion_tokens":9},"x":"y"#,
];
const ODD_NUMBERS: [&str; 8] =
    ["0", "", "01", "-1", "1.5", "null", "99999999999999999999", r#"1,"error":"boom""#];

fn reader(api: Api) -> EventReader {
    let custom = CustomApi {
        text_pointer: "/out/0/text".into(),
        output_tokens_pointer: Some("/id".into()),
        ..CustomApi::default()
    };
    let endpoint = Endpoint { api, custom: Some(custom), ..Endpoint::default() };
    let dialect = crate::api::dialect(&endpoint, &"http://localhost".parse().unwrap());
    let expected = Expected { keep_text: true, max_text_events: 100_000, ..Expected::default() };
    EventReader::new(dialect, expected)
}

fn event(template: &str, oddness: f64, rng: &mut ChaCha8Rng) -> Vec<u8> {
    let mut event = Vec::new();
    for char in template.chars() {
        let filling = match (char, rng.random_bool(oddness)) {
            ('@', false) => STRINGS.choose(rng).unwrap().to_string(),
            ('@', true) => ODD_STRINGS.choose(rng).unwrap().to_string(),
            ('#', false) => rng.random_range(1..2000).to_string(),
            ('#', true) => ODD_NUMBERS.choose(rng).unwrap().to_string(),
            _ => char.into(),
        };
        event.extend(filling.bytes());
    }
    if rng.random_bool(oddness) {
        let at = rng.random_range(0..event.len());
        event[at] = *b"\"\\01,x \xff".choose(rng).unwrap();
    }
    event
}

#[test]
fn the_shortcut_gives_what_the_full_parse_gives() {
    for seed in 0..3000 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (api, template) = *EVENTS.choose(rng).unwrap();
        let (mut quick, mut full) = (reader(api), reader(api));
        let (mut quick_sse, mut full_sse) = (Sse::default(), Sse::default());
        let (start, end) = *FRAMES.choose(rng).unwrap();
        for now in 0..rng.random_range(2..10) {
            let bytes = [start, &event(template, 0.12, rng), end].concat();
            (quick.now, full.now) = (Micros(now), Micros(now));
            let cut = if rng.random_bool(0.2) { rng.random_range(0..bytes.len()) } else { 0 };
            for chunk in [&bytes[..cut], &bytes[cut..]] {
                quick.read_sse(&mut quick_sse, chunk).unwrap();
            }
            full.pattern = None;
            full.read_sse(&mut full_sse, &bytes).unwrap();
        }
        let [quick, full] = [quick, full].map(|mut reader| {
            let was_complete = reader.transcript.is_complete();
            reader.transcript.end();
            // The full parse has put three bytes in the place of each invalid one.
            (was_complete, common::Reply { text_bytes: 0, ..reader.transcript.into_reply() })
        });
        assert_eq!(quick, full, "seed {seed}");
    }
}

#[test]
fn each_api_s_text_events_take_the_shortcut() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    for &(api, template) in &EVENTS[..ALWAYS_REPEATED] {
        let mut reader = reader(api);
        let mut framed = || [b"data: ", &event(template, 0.0, rng)[..], b"\n\n"].concat();
        reader.read_sse(&mut Sse::default(), &framed()).unwrap();
        for _ in 0..20 {
            assert!(reader.pattern.as_ref().unwrap().match_sse(&framed()).is_some(), "{template}");
        }
    }
}

#[test]
fn streams_that_differ_only_in_their_ids_and_text_share_one_pattern() {
    let pattern_after = |id: &str, model: &str| {
        let mut reader = reader(Api::OpenaiChat);
        let json = format!(r#"{{"id":"{id}","model":"{model}","choices":[{{"text":"{id}"}}]}}"#);
        reader.read_event(Event::unnamed(json.as_bytes()));
        reader.pattern.unwrap()
    };
    let first = pattern_after("a", "m");
    assert!(!Rc::ptr_eq(&first, &pattern_after("a", "other")));
    assert!(Rc::ptr_eq(&first, &pattern_after("longer", "m")));
}
