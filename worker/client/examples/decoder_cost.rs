//! Times the shortcut for repeated events beside a full parse of each, on the same bytes.
//!
//!     cargo run --release -p tokenstorm-client --example decoder_cost

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use common::Micros;
use common::plan::{Api, CustomApi, Endpoint, Target};
use eventsource_stream::Eventsource;
use futures_util::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokenstorm_client::decode::{Decoder, Expected, Stop};

const EVENTS: usize = 256;
const STREAMS: usize = 200;
const ROUNDS: usize = 5;
const WORDS: [&str; 5] = [" the", " harbour", " was", " quiet", r".\n"];

/// `@` stands for the text and `#` for the event's number.
const TEMPLATES: [(Api, &str); 7] = [
    (
        Api::OpenaiChat,
        r#"data: {"id":"chatcmpl-9f3a","object":"chat.completion.chunk","created":1800000000,"model":"m","choices":[{"index":0,"delta":{"content":"@"},"finish_reason":null}]}"#,
    ),
    (
        Api::OpenaiCompletions,
        r#"data: {"id":"cmpl-9f3a","object":"text_completion","created":1800000000,"model":"m","choices":[{"index":0,"text":"@","finish_reason":null}]}"#,
    ),
    (
        Api::OpenaiResponses,
        concat!(
            "event: response.output_text.delta\n",
            r#"data: {"type":"response.output_text.delta","sequence_number":#,"item_id":"msg_9f3a","output_index":0,"content_index":0,"delta":"@"}"#
        ),
    ),
    (
        Api::Anthropic,
        concat!(
            "event: content_block_delta\n",
            r#"data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"@"}}"#
        ),
    ),
    (
        Api::Gemini,
        r#"data: {"candidates":[{"content":{"parts":[{"text":"@"}],"role":"model"},"index":0}],"usageMetadata":{"promptTokenCount":9,"candidatesTokenCount":#,"totalTokenCount":#},"modelVersion":"m"}"#,
    ),
    (
        Api::Ollama,
        r#"{"model":"m","created_at":"2027-01-02T12:47:23.#Z","message":{"role":"assistant","content":"@"},"done":false}"#,
    ),
    (Api::Custom, r#"data: {"answer":"@","done":false}"#),
];

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Vec<Choice<'a>>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Delta<'a>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

fn chunks(template: &str) -> Vec<String> {
    let ending = if template.starts_with('{') { "\n" } else { "\n\n" };
    let event = |number: usize| {
        template.replace('@', WORDS[number % WORDS.len()]).replace('#', &number.to_string())
            + ending
    };
    (1..=EVENTS).map(event).collect()
}

/// `decode` reads one stream and returns how many text events it found.
fn report(name: &str, decode: impl Fn() -> usize) {
    let round = || {
        let started = Instant::now();
        for _ in 0..STREAMS {
            assert_eq!(black_box(decode()), EVENTS);
        }
        started.elapsed()
    };
    let mut times = [(); ROUNDS].map(|()| round());
    times.sort();
    let nanos = times[ROUNDS / 2].as_nanos() as usize / (STREAMS * EVENTS);
    println!("{name:<44}{nanos:>6} ns an event");
}

fn with_eventsource(chunks: &[String], is_text: fn(&str) -> bool) -> usize {
    let events = stream::iter(chunks).map(Ok::<_, Infallible>).eventsource();
    let texts = events.map(|event| usize::from(event.is_ok_and(|event| is_text(&event.data))));
    texts.fold(0, async |sum, one| sum + one).now_or_never().expect("every chunk is there")
}

fn with_shortcut(endpoint: &Endpoint, chunks: &[String]) -> usize {
    let limit = EVENTS as u64;
    let expected = Expected {
        stream: true,
        output_limit: limit,
        max_text_events: limit,
        ..Expected::default()
    };
    let mut decoder = Decoder::for_endpoint(endpoint, expected).expect("the URL is valid");
    for chunk in chunks {
        decoder.feed(chunk.as_bytes(), Micros::ZERO);
    }
    decoder.finish(Stop::BodyEnd, Micros::ZERO).text_times.len()
}

fn main() {
    let chat = chunks(TEMPLATES[0].1);
    let has_content = |data: &str| {
        serde_json::from_str::<Chunk>(data)
            .is_ok_and(|chunk| chunk.choices[0].delta.content.is_some())
    };
    report("eventsource-stream, framing only", || with_eventsource(&chat, |_| true));
    report("eventsource-stream and serde, openai-chat", || with_eventsource(&chat, has_content));
    for (api, template) in TEMPLATES {
        let endpoint = Endpoint {
            api,
            custom: Some(CustomApi { text_pointer: "/answer".into(), ..CustomApi::default() }),
            default_target: Target { url: "localhost".into(), ..Target::default() },
            ..Endpoint::default()
        };
        let chunks = chunks(template);
        report(&format!("with the shortcut, {api}"), || with_shortcut(&endpoint, &chunks));
    }
}
