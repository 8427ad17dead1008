//! Lines and events are the same however the bytes are cut. The first byte is the chunk size.
#![no_main]

use client::decode::{Event, Lines, Sse};

/// Every line, then every event's name and data.
fn framed(bytes: &[u8], chunk_size: usize) -> [Vec<Vec<u8>>; 2] {
    let (mut lines, mut sse) = (Lines::default(), Sse::default());
    let (mut all_lines, mut events) = (Vec::new(), Vec::new());
    let mut on_line = |line: &[u8]| all_lines.push(line.to_vec());
    let mut on_event = |event: Event| events.extend([event.name.into(), event.data.to_vec()]);
    for mut chunk in bytes.chunks(chunk_size) {
        lines.feed(chunk, &mut on_line).expect("inputs are far below the limit");
        while !chunk.is_empty() {
            sse.read(&mut chunk, &mut on_event).expect("inputs are far below the limit");
        }
    }
    lines.finish(on_line).and(sse.finish(on_event)).expect("inputs are far below the limit");
    [all_lines, events]
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [chunk_size, bytes @ ..] = input {
        assert_eq!(framed(bytes, usize::from(*chunk_size) + 1), framed(bytes, usize::MAX));
    }
});
