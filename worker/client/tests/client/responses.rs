//! HTTP/1.1 responses that end or begin in unusual ways.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::spawn_local;

use crate::mock::{EVENTS, Mock, STREAM_HEAD, Step, tls_acceptor, write};
use crate::*;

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
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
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
        let large = client.prepare(spec(&question(&"a".repeat(12 << 20))));
        for _ in 0..2 {
            let reply = client.send(&large, options()).await;
            assert_eq!((message(&reply), reply.connect.is_some()), ("HTTP 413: big", true));
        }
    });
}

#[test]
fn tls_closed_without_close_notify_ends_a_whole_reply_and_cuts_a_partial_one() {
    const WHOLE: &str = r#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}"#;
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let acceptor = tls_acceptor(&own);
    run(async {
        for (body, expected) in [(WHOLE, None), (&WHOLE[..30], Some(ErrorKind::CutStream))] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("https://{}", listener.local_addr().unwrap());
            let acceptor = acceptor.clone();
            spawn_local(async move {
                let mut tls = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
                tls.read_u8().await.unwrap();
                tls.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{body}").as_bytes()).await.unwrap();
                tls.flush().await.unwrap();
                let (mut socket, _) = tls.into_inner();
                socket.shutdown().await.unwrap();
                let _ = socket.read_to_end(&mut Vec::new()).await;
            });
            let mut plan = plan(Api::OpenaiChat, &url);
            plan.endpoints[0].connection.ca_pem = Some(own.cert.pem());
            assert_eq!(kind(&send(&client(plan)).await), expected);
        }
    });
}
