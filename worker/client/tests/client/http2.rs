//! Streams on shared connections: the server's limit, refusals and virtual hosts.

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::Duration;

use common::Micros;
use h2::Reason;
use sim::{Fault, FaultRule, Settings};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use crate::mock::EVENTS;
use crate::*;

#[derive(Clone, Copy)]
enum Action {
    Answer,
    /// Answers, and takes no later stream on this connection.
    AnswerAndGoAway,
    Reset(Reason),
    /// Ends the connection with a GOAWAY that includes this stream.
    Crash,
}

/// Plain HTTP/2 that follows a script, then answers. It logs each request's connection and host.
struct Scripted {
    plan: Plan,
    log: Rc<RefCell<Vec<(usize, String)>>>,
}

impl Scripted {
    async fn start(script: Vec<Action>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut plan = plan(Api::OpenaiChat, &format!("http://{}", listener.local_addr().unwrap()));
        plan.endpoints[0].connection.http2 = true;
        let log = Rc::<RefCell<Vec<_>>>::default();
        let shared = log.clone();
        let serve = async move |socket: TcpStream, number: usize| {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            let mut uploads = Vec::new();
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                assert!(!request.headers().contains_key("host"));
                let action = script.get(shared.borrow().len()).copied().unwrap_or(Action::Answer);
                shared.borrow_mut().push((number, request.uri().authority().unwrap().to_string()));
                uploads.push(request);
                match action {
                    Action::Reset(reason) => respond.send_reset(reason),
                    Action::Crash => connection.abrupt_shutdown(Reason::INTERNAL_ERROR),
                    Action::Answer | Action::AnswerAndGoAway => {
                        let mut body = respond.send_response(Default::default(), false).unwrap();
                        body.send_data(EVENTS.into(), true).unwrap();
                    }
                }
                if matches!(action, Action::AnswerAndGoAway) {
                    connection.graceful_shutdown();
                }
            }
        };
        spawn_local(async move {
            for number in 0.. {
                let (socket, serve) = (listener.accept().await.unwrap().0, serve.clone());
                spawn_local(async move { serve(socket, number).await });
            }
        });
        Self { plan, log }
    }

    fn connections(&self) -> Vec<usize> {
        self.log.borrow().iter().map(|(connection, _)| *connection).collect()
    }
}

async fn simulated(max_streams: u32) -> (sim::Server, Plan) {
    let settings = Settings {
        max_streams: NonZeroU32::new(max_streams).unwrap(),
        batch: NonZeroU32::MAX,
        tls: true,
        ..Settings::instant()
    };
    let server = sim::start(settings).await.unwrap();
    let mut plan = plan(Api::OpenaiChat, &server.url());
    let connection = &mut plan.endpoints[0].connection;
    (connection.ca_pem, connection.http2) = (server.ca_pem().map(String::from), true);
    (server, plan)
}

fn start_users(client: &Rc<Client>, count: usize) -> Vec<JoinHandle<Reply>> {
    let user = |client: Rc<Client>| spawn_local(async move { send(&client).await });
    (0..count).map(|_| user(client.clone())).collect()
}

async fn until_in_flight(server: &sim::Server, requests: u64) {
    let started = Instant::now();
    while server.truth().in_flight < requests {
        assert!(started.elapsed().as_secs() < 30, "{:?}", server.truth());
        sleep(Duration::from_millis(5)).await;
    }
}

#[test]
fn a_connection_takes_64_streams() {
    run(async {
        let (server, plan) = simulated(100).await;
        server.set_faults([FaultRule::new(Fault::StallAfterText, 1.0)]);
        start_users(&Rc::new(client(plan)), 129);
        until_in_flight(&server, 129).await;
        assert_eq!((server.truth().started, server.truth().connections), (129, 3));
    });
}

#[test]
fn a_stream_that_waits_behind_the_server_s_limit_says_so_and_later_ones_do_not_wait() {
    run(async {
        let (server, plan) = simulated(4).await;
        let client = Rc::new(client(plan));
        assert!(!send(&client).await.held_back);
        // No stream ever ends, so one that waits never reaches the server.
        server.set_faults([FaultRule::new(Fault::StallAfterText, 1.0)]);
        start_users(&client, 4);
        until_in_flight(&server, 4).await;
        let cancel = Some(common::plan::CancelAfter::Time(Micros::from_secs(1)));
        let fifth = client.send(&prepared(&client), SendOptions { cancel, ..options() }).await;
        assert!(fifth.held_back);

        start_users(&client, 12);
        until_in_flight(&server, 16).await;
        assert_eq!((server.truth().started, server.truth().connections), (17, 4));
    });
}

#[test]
fn a_cold_start_above_the_server_s_limit_fails_no_request() {
    run(async {
        let (server, plan) = simulated(4).await;
        for user in start_users(&Rc::new(client(plan)), 30) {
            assert_eq!(user.await.unwrap().failure(), None);
        }
        assert_eq!(server.truth().started, 30);
    });
}

#[test]
fn a_busy_thread_is_not_taken_for_a_stream_limit() {
    run(async {
        let (server, plan) = simulated(100).await;
        let client = Rc::new(client(plan));
        let user = |client: Rc<Client>| {
            spawn_local(async move {
                for _ in 0..4 {
                    std::thread::sleep(Duration::from_micros(500));
                    let reply = send(&client).await;
                    assert_eq!((reply.failure(), reply.held_back), (None, false));
                }
            })
        };
        for user in Vec::from_iter((0..256).map(|_| user(client.clone()))) {
            user.await.unwrap();
        }
        assert_eq!((server.truth().started, server.truth().connections), (1024, 256 / 64));
    });
}

#[test]
fn a_refused_stream_is_sent_again_and_is_free_if_every_try_is_refused() {
    let refuse = Action::Reset(Reason::REFUSED_STREAM);
    run(async {
        let server = Scripted::start(vec![refuse]).await;
        let reply = send(&client(server.plan.clone())).await;
        assert_eq!((reply.failure(), reply.is_free(), reply.refused_tries), (None, false, 1));
        assert_eq!(server.connections(), [0, 0]);

        let server = Scripted::start(vec![refuse; 3]).await;
        let reply = send(&client(server.plan.clone())).await;
        assert_eq!(kind(&reply), Some(ErrorKind::Reset));
        assert!(reply.is_free() && !reply.stale_connection);
        assert_eq!(server.connections(), [0, 0, 1]);
    });
}

#[test]
fn requests_move_to_a_new_connection_after_a_goaway() {
    run(async {
        let server = Scripted::start(vec![Action::AnswerAndGoAway; 6]).await;
        for reply in send_each(&client(server.plan.clone()), 6).await {
            assert_eq!(reply.failure(), None);
        }
        assert_eq!(server.connections().len(), 6);
        assert_ne!(server.connections()[5], 0);
    });
}

#[test]
fn a_stream_that_the_server_may_have_processed_is_not_sent_again() {
    run(async {
        for action in [Action::Reset(Reason::INTERNAL_ERROR), Action::Crash] {
            let server = Scripted::start(vec![action]).await;
            let reply = send(&client(server.plan.clone())).await;
            assert_eq!(kind(&reply), Some(ErrorKind::Reset));
            assert!(!reply.is_free() && !reply.stale_connection, "{reply:?}");
            assert_eq!(server.connections(), [0]);
        }
    });
}

#[test]
fn a_host_header_names_the_authority_and_changes_neither_the_address_nor_the_certificate() {
    run(async {
        let mut server = Scripted::start(Vec::new()).await;
        server.plan.endpoints[0].headers.insert("Host".into(), "llm.test:81".into());
        assert_eq!(send(&client(server.plan.clone())).await.failure(), None);
        assert_eq!(*server.log.borrow(), [(0, "llm.test:81".into())]);

        let (_server, mut plan) = simulated(100).await;
        plan.endpoints[0].headers.insert("Host".into(), "llm.test".into());
        assert_eq!(send(&client(plan)).await.failure(), None);
    });
}
