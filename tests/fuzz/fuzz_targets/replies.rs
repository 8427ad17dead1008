//! No body makes any API's decoder panic, or its result depend on how the bytes are cut.
//! The recordings in `worker/client/tests/captures` are a good start for the corpus.
#![no_main]

use client::decode::{Decoder, Expected, Stop};
use common::plan::{Api, CustomApi, Endpoint, Target};
use common::{Micros, Reply};

const APIS: [Api; 7] = [
    Api::OpenaiChat,
    Api::OpenaiResponses,
    Api::OpenaiEmbeddings,
    Api::Anthropic,
    Api::Gemini,
    Api::Ollama,
    Api::Custom,
];

fn decoded(api: Api, body: &[u8], chunk_size: usize) -> Reply {
    let custom = CustomApi {
        text_pointer: "/choices/0/delta/content".into(),
        output_tokens_pointer: Some("/usage/completion_tokens".into()),
        done_marker: Some("[DONE]".into()),
        ..CustomApi::default()
    };
    let default_target = Target { url: "localhost".into(), ..Target::default() };
    let endpoint = Endpoint { api, custom: Some(custom), default_target, ..Endpoint::default() };
    let expected = Expected {
        stream: true,
        keep_text: true,
        output_limit: 50,
        max_text_events: 50,
        cancel_after: None,
    };
    let mut decoder = Decoder::for_endpoint(&endpoint, expected).expect("the URL is valid");
    for chunk in body.chunks(chunk_size) {
        decoder.feed(chunk, Micros::ZERO);
    }
    decoder.finish(Stop::BodyEnd, Micros::ZERO)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let head_end = input.windows(4).position(|bytes| bytes == b"\r\n\r\n");
    let body = &input[head_end.filter(|_| input.starts_with(b"HTTP/")).map_or(0, |end| end + 4)..];
    // Blank space that arrives alone before a body is skipped, and so is not part of its first line.
    let body = body.trim_ascii_start();
    for api in APIS {
        let whole = decoded(api, body, usize::MAX);
        assert!(whole.text_times.len() <= 51);
        if !body.starts_with("\u{feff}".as_bytes()) {
            assert_eq!(decoded(api, body, body.len() % 13 + 1), whole, "{api}");
        }
    }
});
