//! Reuse, lifetimes, TLS and proxies.

use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use common::Micros;
use sim::Settings;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::mock::{EVENTS, Mock, STREAM_HEAD, Step, chunk, stream, tls_acceptor, whole, write};
use crate::*;

const HOUR: Duration = Duration::from_secs(3600);
/// The client takes a close within this time for one that was already on its way.
const CLOSE_DELAY: Duration = Duration::from_millis(50);

/// Runs `test` again in a process of its own, after `setup` in a shell. True in that process.
fn in_own_process(test: &str, setup: &str) -> bool {
    const MARK: &str = "IN_OWN_PROCESS";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let script = format!(r#"{setup}; exec "$0" --exact connections::{test}"#);
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", &script])
        .arg(std::env::current_exe().unwrap())
        .env(MARK, "1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("1 passed"), "{said}");
    false
}

#[test]
fn a_connection_is_reused_and_only_its_first_request_has_a_connect_time() {
    run(async {
        let server = Mock::streaming().await;
        let client = client(plan(Api::OpenaiChat, &server.url));
        let opened: Vec<_> =
            send_each(&client, 3).await.iter().map(|reply| reply.connect.is_some()).collect();
        assert_eq!(opened, [true, false, false]);
        client.send(&prepared(&client), SendOptions { fresh_connection: true, ..options() }).await;
        assert_eq!(server.connections(), [0, 0, 0, 1]);
        assert!(client.round_trip(EndpointId(0)).await.is_some());
    });
}

#[test]
fn busy_users_open_one_connection_each() {
    const USERS: u64 = 200;
    run(async {
        let server = sim::start(Settings::instant()).await.unwrap();
        let mut plan = plan(Api::OpenaiChat, &server.url());
        plan.requests[0].stream = false;
        let client = Rc::new(client(plan));
        let user = |client: Rc<Client>| spawn_local(async move { send_each(&client, 5).await });
        for user in Vec::from_iter((0..USERS).map(|_| user(client.clone()))) {
            assert!(user.await.unwrap().iter().all(|reply| reply.failure().is_none()));
        }
        assert!(server.truth().connections <= USERS, "{}", server.truth().connections);
    });
}

#[test]
fn a_body_that_ends_late_or_never_does_not_delay_the_reply() {
    run(async {
        let script = |pause| {
            move |_: &_| vec![write(STREAM_HEAD), chunk(EVENTS), Step::Pause(pause), chunk("")]
        };
        let server = Mock::start(script(HOUR)).await;
        assert_eq!(send(&client(plan(Api::OpenaiChat, &server.url))).await.failure(), None);

        let server = Mock::start(script(Duration::from_millis(20))).await;
        let client = client(plan(Api::OpenaiChat, &server.url));
        let mut tries = 0;
        while send(&client).await.connect.is_some() {
            tries += 1;
            assert!(tries < 100, "no connection was reused");
            sleep(Duration::from_millis(30)).await;
        }
    });
}

#[test]
fn a_connection_is_retired_after_its_lifetime() {
    run(async {
        for (lifetime, expected) in [(0, [0, 1]), (10, [0, 1]), (3_600_000, [0, 0])] {
            let server = Mock::streaming().await;
            let mut plan = plan(Api::OpenaiChat, &server.url);
            plan.endpoints[0].connection.lifetime = Some(Micros::from_millis(lifetime));
            let client = client(plan);
            for _ in 0..2 {
                send(&client).await;
                sleep(Duration::from_millis(15)).await;
            }
            assert_eq!(server.connections(), expected);
        }
    });
}

/// Answers the first request on each connection, and follows `then` for the second.
async fn one_answer_a_connection(then: fn() -> Vec<Step>) -> Mock {
    Mock::start(move |request| if request.earlier == 0 { stream(EVENTS) } else { then() }).await
}

#[test]
fn a_server_that_closes_after_streams_soon_costs_no_resend() {
    run(async {
        let server = one_answer_a_connection(|| vec![Step::Close]).await;
        let client = client(plan(Api::OpenaiChat, &server.url));
        let started = Instant::now();
        let replies = send_each(&client, 4).await;
        assert_eq!(kind(&replies[1]), Some(ErrorKind::Reset));
        // If this thread stood still meanwhile, the close was not seen to come at once.
        if started.elapsed() < CLOSE_DELAY {
            assert!(replies[1].stale_connection);
            assert_eq!(server.connections(), [0, 0, 1, 2]);
        }
    });
}

#[test]
fn a_request_that_the_server_worked_on_and_dropped_is_a_plain_failure() {
    run(async {
        let work_and_drop = || vec![Step::Pause(Duration::from_millis(300)), Step::Close];
        let server = one_answer_a_connection(work_and_drop).await;
        let dropped = &send_each(&client(plan(Api::OpenaiChat, &server.url)), 2).await[1];
        assert_eq!(kind(dropped), Some(ErrorKind::Reset));
        assert!(!dropped.stale_connection && !dropped.is_free());
        assert_eq!(server.connections(), [0, 0]);
    });
}

/// A relay to `server` that holds its nth connection for `delay(n)`, as a slow handshake would.
async fn slow_tls(server: &Mock, delay: fn(usize) -> Duration) -> Plan {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let acceptor = tls_acceptor(&own);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut plan = plan(Api::OpenaiChat, &format!("https://{}", listener.local_addr().unwrap()));
    plan.endpoints[0].connection.ca_pem = Some(own.cert.pem());
    let address = server.url.replace("http://", "");
    spawn_local(async move {
        for number in 0.. {
            let (socket, _) = listener.accept().await.unwrap();
            let (acceptor, address) = (acceptor.clone(), address.clone());
            spawn_local(async move {
                sleep(delay(number)).await;
                let mut near = acceptor.accept(socket).await?;
                copy_bidirectional(&mut near, &mut TcpStream::connect(address).await?).await
            });
        }
    });
    plan
}

#[test]
fn a_slow_handshake_does_not_make_a_dropped_request_look_stale() {
    run(async {
        let work_and_drop = || vec![Step::Pause(Duration::from_millis(300)), Step::Close];
        let server = one_answer_a_connection(work_and_drop).await;
        let client = client(slow_tls(&server, |_| Duration::from_millis(600)).await);
        let dropped = &send_each(&client, 2).await[1];
        assert_eq!((kind(dropped), dropped.stale_connection), (Some(ErrorKind::Reset), false));
    });
}

#[test]
fn a_request_that_takes_a_freed_connection_while_its_own_opens_has_that_wait_as_its_connect_time() {
    const BUSY: Duration = Duration::from_millis(200);
    run(async {
        let slow = |_: &_| [Step::Pause(BUSY)].into_iter().chain(stream(EVENTS)).collect();
        let server = Mock::start(slow).await;
        let only_first = |number| if number == 0 { Duration::ZERO } else { HOUR };
        let client = client(slow_tls(&server, only_first).await);
        send(&client).await;
        let (first, second) = tokio::join!(send(&client), send(&client));
        assert_eq!(server.connections(), [0, 0, 0]);
        assert_eq!(first.connect, None);
        assert!(second.connect.is_some_and(|wait| wait + BUSY.into() <= second.end), "{second:?}");
    });
}

#[test]
fn llama_cpp_s_connections_are_not_reused_until_one_proves_open() {
    const HEADERS: &str =
        "server: llama.cpp\r\nkeep-alive: timeout=5\r\ncontent-type: text/event-stream\r\n";
    run(async {
        let server = Mock::start(|_| whole(200, HEADERS, EVENTS)).await;
        let client = client(plan(Api::OpenaiChat, &server.url));
        send_each(&client, 2).await;
        sleep(CLOSE_DELAY).await;
        send_each(&client, 3).await;
        assert_eq!(server.connections(), [0, 1, 1, 1, 1]);
    });
}

#[test]
fn a_connection_that_the_server_closed_while_idle_is_not_used() {
    run(async {
        let server =
            Mock::start(|_| stream(EVENTS).into_iter().chain([Step::Close]).collect()).await;
        let client = client(plan(Api::OpenaiChat, &server.url));
        for _ in 0..3 {
            assert_eq!(send(&client).await.failure(), None);
            sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(server.connections(), [0, 1, 2]);
    });
}

#[test]
fn https_needs_the_private_ca_and_the_right_scheme() {
    run(async {
        let server = sim::start(Settings { tls: true, ..Settings::instant() }).await.unwrap();
        let reply = send(&client(plan(Api::OpenaiChat, &server.url()))).await;
        assert!(
            kind(&reply) == Some(ErrorKind::Tls) && message(&reply).contains("ca_file"),
            "{reply:?}"
        );
        for http2 in [false, true] {
            let mut plan = plan(Api::OpenaiChat, &server.url().replace("127.0.0.1", "localhost"));
            let connection = &mut plan.endpoints[0].connection;
            (connection.ca_pem, connection.http2) = (server.ca_pem().map(String::from), http2);
            assert_eq!(send(&client(plan)).await.failure(), None);
        }
        let plain = sim::start(Settings::instant()).await.unwrap();
        let reply =
            send(&client(plan(Api::OpenaiChat, &plain.url().replace("http:", "https:")))).await;
        assert!(
            kind(&reply) == Some(ErrorKind::Tls) && message(&reply).contains("use http://"),
            "{reply:?}"
        );
    });
}

#[test]
fn a_proxy_gets_the_request_or_the_tunnel_with_its_login() {
    run(async {
        let proxy = Mock::start(|request| match request.head.starts_with("CONNECT") {
            true => whole(407, "", ""),
            false => stream(EVENTS),
        })
        .await;
        for (url, target, expected) in [
            ("http://llm.test", "http://llm.test/v1/chat/completions", None),
            ("https://llm.test", "llm.test:443", Some(ErrorKind::Connect)),
        ] {
            let mut plan = plan(Api::OpenaiChat, url);
            plan.endpoints[0].connection.proxy = Some(proxy.url.clone());
            let client = client_with_secret(plan, SecretPlace::ProxyAuth, "a:b");
            for (login, encoded) in [("a:b", "Basic YTpi"), ("a:c", "Basic YTpj")] {
                client.set_secrets(&secrets(&[("KEY", login)])).unwrap();
                assert_eq!((kind(&send(&client).await), proxy.last().target()), (expected, target));
                assert!(proxy.last().head.contains(encoded));
            }
            assert_eq!(client.round_trip(EndpointId(0)).await, None);
        }
    });
}

#[test]
fn https_goes_through_a_proxy_s_tunnel_on_either_protocol() {
    run(async {
        let server = sim::start(Settings { tls: true, ..Settings::instant() }).await.unwrap();
        let address = server.address();
        for http2 in [false, true] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let mut plan = plan(Api::OpenaiChat, &server.url());
            let connection = &mut plan.endpoints[0].connection;
            connection.proxy = Some(listener.local_addr().unwrap().to_string());
            (connection.ca_pem, connection.http2) = (server.ca_pem().map(String::from), http2);
            // Opens one tunnel, so the second request has to reuse it.
            let proxy = spawn_local(async move {
                let mut near = BufReader::new(listener.accept().await.unwrap().0);
                drop(listener);
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    near.read_line(&mut head).await.unwrap();
                }
                let mut far = TcpStream::connect(address).await.unwrap();
                near.write_all(b"HTTP/1.0 200 Connection established\r\n\r\n").await.unwrap();
                spawn_local(async move { copy_bidirectional(&mut near, &mut far).await });
                head
            });
            let client = client_with_secret(plan, SecretPlace::ProxyAuth, "a:b");
            for reply in send_each(&client, 2).await {
                assert_eq!((reply.failure(), reply.text_times.len()), (None, TOKENS as usize));
            }
            let head = proxy.await.unwrap();
            assert!(head.starts_with(&format!("CONNECT {address} HTTP/1.1\r\n")), "{head}");
            assert!(head.contains("proxy-authorization: Basic YTpi\r\n"), "{head}");
        }
    });
}

#[test]
#[cfg(unix)]
fn proxy_variables_are_ignored() {
    // Never served: a request that came here would time out.
    let trap = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = format!(
        "unset NO_PROXY no_proxy; export HTTP_PROXY=http://{0} http_proxy=http://{0}",
        trap.local_addr().unwrap()
    );
    if in_own_process("proxy_variables_are_ignored", &setup) {
        run(async {
            let server = Mock::streaming().await;
            let mut plan = plan(Api::OpenaiChat, &server.url);
            plan.load.timeouts.total = Micros::from_secs(30);
            assert_eq!(send(&client(plan)).await.failure(), None);
        });
    }
}

#[test]
#[cfg(unix)]
fn running_out_of_files_is_said() {
    if in_own_process("running_out_of_files_is_said", "ulimit -n 64") {
        run(async {
            let server = Mock::streaming().await;
            let client = client(plan(Api::OpenaiChat, &server.url));
            let _all: Vec<_> =
                std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
            let reply = send(&client).await;
            assert!(reply.is_free() && reply.local_shortage, "{reply:?}");
            assert!(message(&reply).contains("out of open files"), "{reply:?}");
        });
    }
}

#[test]
fn an_open_request_s_future_is_small() {
    let client = client(plan(Api::OpenaiChat, "http://localhost"));
    let bytes = size_of_val(&client.send(&prepared(&client), options()));
    assert!(bytes <= 2560, "{bytes}");
}
