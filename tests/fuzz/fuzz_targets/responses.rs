//! An HTTP/1.1 response is the same however the bytes are cut. The first byte is the chunk size.
#![no_main]

use client::decode::{Part, ResponseReader};

/// The head, the body, and whether it ended and left the connection open.
fn read(bytes: &[u8], chunk_size: usize) -> (String, Vec<u8>, bool, bool) {
    let (mut reader, mut head, mut body) = (ResponseReader::default(), String::new(), Vec::new());
    // An error may be found sooner or later, but nothing follows it either way.
    let _ = bytes.chunks(chunk_size).try_for_each(|chunk| {
        reader.feed(chunk, |part| match part {
            Part::Head(..) => head += &format!("{part:?}"),
            Part::Data(data) => body.extend_from_slice(data),
        })
    });
    (head, body, reader.has_ended(), reader.leaves_connection_open())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [chunk_size, bytes @ ..] = input {
        assert_eq!(read(bytes, usize::from(*chunk_size) + 1), read(bytes, usize::MAX));
    }
});
