//! The guards around `eventsource-stream`: they change no event, and avoid its traps.

use std::convert::Infallible;

use eventsource_stream::Eventsource;
use futures_util::{FutureExt, StreamExt, stream};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokenstorm_client::decode::{Lines, MAX_EVENT_BYTES, Sse, TooLong};

type Event = (String, String);

fn guarded<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Event> {
    let (mut sse, mut events) = (Sse::default(), Vec::new());
    for mut chunk in chunks {
        while !chunk.is_empty() {
            let data = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            sse.read(&mut chunk, |event| events.push((event.name.into(), data(event.data))))
                .unwrap();
        }
    }
    events
}

fn unguarded(text: &str) -> Vec<Event> {
    let events = stream::iter([Ok::<_, Infallible>(text)]).eventsource();
    let events = events.map(|event| event.map(|event| (event.event, event.data)).unwrap());
    events.collect().now_or_never().unwrap()
}

#[test]
fn any_chunking_gives_the_events_of_eventsource_stream() {
    const FIELDS: [&str; 12] = [
        "data: ", "data: ", "data:", "data", "data:  ", "event: ", "event", "id: ", ":", "Data: ",
        "", "",
    ];
    const VALUES: [&str; 7] = ["", "", "x", r#"{"a": "b: c"}"#, "é🦀", "\u{feff}", " [DONE] "];
    let mut compared = 0;
    for seed in 0..2000 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut text = String::from(":\n");
        for _ in 0..rng.random_range(0..30) {
            let parts = [&FIELDS[..], &VALUES, &["\n", "\n\n", "\r\n", "\r", "\r\n\r\n"]];
            text.extend(parts.map(|choices| *choices.choose(rng).unwrap()));
        }
        // The reference waits after a last CR, to see whether an LF follows.
        text += "data: unfinished";
        let mut rest = text.as_bytes();
        let largest = *[1, 4, 50, 1000].choose(rng).unwrap();
        let chunks = std::iter::from_fn(|| {
            let size = rng.random_range(0..=largest).min(rest.len());
            (!rest.is_empty()).then(|| rest.split_off(..size).unwrap())
        });
        let expected = unguarded(&text);
        compared += expected.len();
        assert_eq!(guarded(chunks), expected, "seed {seed}: {text:?}");
    }
    assert!(compared > 5000);
}

#[test]
fn one_byte_order_mark_is_dropped_and_invalid_utf8_holds_nothing_up() {
    let bytes = b"\xef\xbb\xbfdata: a\xff\n\n\xef\xbb\xbfdata: b\n\ndata: c\n\n";
    for size in 1..bytes.len() {
        let data: Vec<_> = guarded(bytes.chunks(size)).into_iter().map(|event| event.1).collect();
        assert_eq!(data, ["a\u{fffd}", "c"]);
    }
}

#[test]
fn an_endless_line_or_event_is_refused_at_the_limit() {
    let piece = "x".repeat(1024);
    let pieces_taken = |mut feed: Box<dyn FnMut() -> Result<(), TooLong>>| {
        (0..2 * MAX_EVENT_BYTES / 1024).take_while(|_| feed().is_ok()).count()
    };
    let (mut lines, mut sse) = (Lines::default(), Sse::default());
    let data_line = format!("data:{}\n", &piece[6..]);
    let of_line = pieces_taken(Box::new(move || lines.feed(piece.as_bytes(), |_| {})));
    let of_event = pieces_taken(Box::new(move || sse.read(&mut data_line.as_bytes(), |_| {})));
    assert_eq!([of_line, of_event], [MAX_EVENT_BYTES / 1024; 2]);
}
