//! The HTTP/1.1 reader against what hyper writes, and against what other servers do.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokenstorm_client::decode::{MAX_HEAD_BYTES, NotHttp, Part, ResponseReader};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_local;

use crate::mock::{EVENTS, Mock, STREAM_HEAD, Step, write};
use crate::*;

#[derive(Debug, PartialEq)]
enum End {
    Reusable,
    Spent,
    AtClose,
    Unfinished,
    Invalid(NotHttp),
}

fn read<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<u16>, Vec<u8>, End) {
    let (mut reader, mut statuses, mut body) = (ResponseReader::default(), Vec::new(), Vec::new());
    let fed = chunks.into_iter().try_for_each(|chunk| {
        reader.feed(chunk, |part| match part {
            Part::Head(status, _) => statuses.push(status.as_u16()),
            Part::Data(data) => body.extend_from_slice(data),
        })
    });
    let end = match fed {
        Err(error) => End::Invalid(error),
        Ok(()) if reader.leaves_connection_open() => End::Reusable,
        Ok(()) if reader.has_ended() => End::Spent,
        Ok(()) if reader.ends_with_close() => End::AtClose,
        Ok(()) => End::Unfinished,
    };
    (statuses, body, end)
}

async fn written_by_hyper(request: &str, pieces: &[Vec<u8>], has_length: bool) -> Vec<u8> {
    let respond = hyper::service::service_fn(|_| async {
        let trailers = [(http::header::ETAG, 1.into())].into_iter().collect();
        let data = pieces.iter().map(|piece| Frame::data(Bytes::from(piece.clone())));
        let frames = data.chain([Frame::trailers(trailers)]).map(Ok::<_, Infallible>);
        let mut response = http::Response::builder().header("trailer", "etag");
        if has_length {
            response = response.header("content-length", pieces.concat().len());
        }
        response.body(StreamBody::new(futures_util::stream::iter(Vec::from_iter(frames))))
    });
    let (mut ours, theirs) = tokio::io::duplex(1 << 20);
    ours.write_all(request.as_bytes()).await.unwrap();
    ours.shutdown().await.unwrap();
    let mut server = hyper::server::conn::http1::Builder::new();
    server.half_close(true).serve_connection(TokioIo::new(theirs), respond).await.unwrap();
    let mut bytes = Vec::new();
    ours.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[test]
fn any_chunking_gives_the_body_that_hyper_was_given() {
    const WORDS: [&[u8]; 6] = [b"\r\n", b"0\r\n\r\n", b"HTTP/1.1 200 OK", b"\xff", b"a", &[7; 300]];
    run(async {
        for seed in 0..600 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let pieces: Vec<Vec<u8>> = (0..random.random_range(0..8))
                .map(|_| WORDS.choose(&mut random).unwrap().repeat(random.random_range(1..20)))
                .collect();
            let has_length = random.random_bool(0.4);
            let (request, end) = match random.random_range(0..4) {
                0 => ("GET / HTTP/1.1\r\n\r\n", End::Reusable),
                1 => ("GET / HTTP/1.1\r\nte: trailers\r\n\r\n", End::Reusable),
                2 => ("GET / HTTP/1.1\r\nconnection: close\r\n\r\n", End::Spent),
                _ => ("GET / HTTP/1.0\r\n\r\n", if has_length { End::Spent } else { End::AtClose }),
            };
            let bytes = written_by_hyper(request, &pieces, has_length).await;
            let cut_short = read([&bytes[..random.random_range(0..bytes.len())]]).2;
            assert!(matches!(cut_short, End::Unfinished | End::AtClose), "seed {seed}");

            let (mut rest, longest) = (&bytes[..], 1 << random.random_range(0..12));
            let chunks = std::iter::from_fn(|| {
                let length = random.random_range(1..=longest).min(rest.len());
                rest.split_off(..length).filter(|chunk| !chunk.is_empty())
            });
            assert_eq!(read(chunks), (vec![200], pieces.concat(), end), "seed {seed}");
        }
    });
}

#[test]
fn every_way_to_frame_a_body_is_read_and_a_broken_one_is_refused() {
    use End::*;
    let ok = |rest: &str| format!("HTTP/1.1 200 OK\r\n{rest}");
    let chunked = |rest: &str| ok(&format!("Transfer-Encoding: Chunked\r\n\r\n{rest}"));
    let sized = ok("Content-Length: 2\r\n\r\nhi");
    for (response, body, end) in [
        (chunked("1;a=\"b\"\r\nh\r\n001 \r\ni\r\n0;c\r\nA: b\r\nC: d\r\n\r\n"), "hi", Reusable),
        (
            format!("\r\nHTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 \r\nA: b\r\n\r\n{sized}"),
            "hi",
            Reusable,
        ),
        (format!("{sized}!"), "hi", Spent),
        ("HTTP/1.0 200\nConnection: Keep-Alive\nContent-Length: 2\n\nhi".into(), "hi", Reusable),
        (ok("Connection: a, Close\r\nContent-Length: 2, 2\r\n\r\nhi"), "hi", Spent),
        (ok("Content-Length: 1\r\nTransfer-Encoding: identity\r\n\r\nhi"), "hi", AtClose),
        ("HTTP/1.1 204 No Content\r\n\r\n".into(), "", Reusable),
        (ok("Content-Length: 2\r\nContent-Length: 3\r\n\r\nhi"), "", Invalid(NotHttp::Length)),
        (ok("Content-Length: -1\r\n\r\n"), "", Invalid(NotHttp::Length)),
        (chunked("2\r\nhi!\r\n"), "hi", Invalid(NotHttp::Chunk)),
        (chunked("2\r\nhi\r\n\r\n\r\n"), "hi", Invalid(NotHttp::Chunk)),
        (chunked("10000000000000000\r\n"), "", Invalid(NotHttp::Chunk)),
    ] {
        for length in [1, 2, 7, usize::MAX] {
            let (statuses, got, ended) = read(response.as_bytes().chunks(length));
            assert_eq!((&got[..], &ended), (body.as_bytes(), &end), "{response:?} by {length}");
            assert_eq!(statuses.len(), usize::from(end != Invalid(NotHttp::Length)));
        }
    }
    for start in [ok("A: "), chunked("1;"), chunked("0\r\nA: ")] {
        let endless = start + &"a".repeat(2 * MAX_HEAD_BYTES);
        assert_eq!(read(endless.as_bytes().chunks(4096)).2, Invalid(NotHttp::TooLong));
    }
}

#[test]
fn a_whole_reply_and_the_close_in_one_read_lose_nothing() {
    let events = EVENTS.replace(
        "data: [DONE]",
        "data: {\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":1}}\n\ndata: [DONE]",
    );
    let chunk = format!("{:x}\r\n{events}\r\n", events.len());
    run(async {
        for response in [
            format!("{STREAM_HEAD}{chunk}0\r\n\r\n"),
            format!("{STREAM_HEAD}{chunk}"),
            format!("{STREAM_HEAD}{chunk}no chunk\r\n"),
            format!("HTTP/1.0 200 OK\r\n\r\n{events}"),
        ] {
            let server = Mock::start(move |_| vec![write(&response), Step::Close]).await;
            let client = client(plan(Api::OpenaiChat, &server.url));
            for _ in 0..2 {
                let reply = send(&client).await;
                let input = reply.usage.map(|usage| usage.input);
                assert_eq!((reply.failure(), &*reply.answer, input), (None, "Hi", Some(7)));
                // The close has then been seen, and the next request must not meet it.
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        }
    });
}

#[test]
fn a_refusal_is_read_while_a_large_body_is_still_going_out() {
    run(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        spawn_local(async move {
            let mut unread = Vec::new();
            while let Ok((mut socket, _)) = listener.accept().await {
                socket.read_u8().await.unwrap();
                let refusal = b"HTTP/1.1 413 X\r\ncontent-length: 3\r\n\r\nbig";
                socket.write_all(refusal).await.unwrap();
                unread.push(socket);
            }
        });
        let client = client(plan(Api::OpenaiChat, &url));
        let large = client.prepare(ask(&question(&"a".repeat(12 << 20))));
        for _ in 0..2 {
            let reply = client.send(&large, options()).await;
            assert_eq!((message(&reply), reply.connect.is_some()), ("HTTP 413: big", true));
        }
    });
}
