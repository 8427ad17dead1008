//! An HTTP/1.1 server on loopback that follows a script and records what it gets.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertifiedKey, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
pub const EVENTS: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

pub enum Step {
    Write(Vec<u8>),
    Pause(Duration),
    Close,
}

#[derive(Clone)]
pub struct Received {
    pub connection: usize,
    /// How many requests its connection had before it.
    pub earlier: usize,
    pub head: String,
    pub body: String,
}

impl Received {
    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

type Script = dyn Fn(&Received) -> Vec<Step>;

pub struct Mock {
    pub url: String,
    received: Rc<RefCell<Vec<Received>>>,
}

impl Mock {
    pub async fn start(script: impl Fn(&Received) -> Vec<Step> + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (received, script) = (Rc::default(), Rc::new(script));
        let log = Rc::clone(&received);
        tokio::task::spawn_local(async move {
            for connection in 0.. {
                let (socket, _) = listener.accept().await.unwrap();
                tokio::task::spawn_local(serve(
                    socket,
                    connection,
                    script.clone(),
                    Rc::clone(&log),
                ));
            }
        });
        Self { url, received }
    }

    pub async fn streaming() -> Self {
        Self::start(|_| stream(EVENTS)).await
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.borrow().clone()
    }

    pub fn last(&self) -> Received {
        self.received().pop().expect("a request")
    }

    /// The connection of each request so far.
    pub fn connections(&self) -> Vec<usize> {
        self.received().iter().map(|request| request.connection).collect()
    }
}

async fn serve(
    socket: TcpStream,
    connection: usize,
    script: Rc<Script>,
    log: Rc<RefCell<Vec<Received>>>,
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut socket = BufReader::new(socket);
    for earlier in 0.. {
        let mut request =
            Received { connection, earlier, head: String::new(), body: String::new() };
        while !request.head.ends_with("\r\n\r\n") {
            socket.read_line(&mut request.head).await.ok().filter(|&bytes| bytes > 0)?;
        }
        let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
        (&mut socket).take(length).read_to_string(&mut request.body).await.ok()?;
        log.borrow_mut().push(request.clone());
        for step in script(&request) {
            match step {
                Step::Write(bytes) => socket.write_all(&bytes).await.ok()?,
                Step::Pause(time) => tokio::time::sleep(time).await,
                Step::Close => return None,
            }
        }
    }
    None
}

pub fn write(text: &str) -> Step {
    Step::Write(text.into())
}

/// One chunk of a body; an empty one ends it.
pub fn chunk(bytes: impl AsRef<[u8]>) -> Step {
    let bytes = bytes.as_ref();
    Step::Write([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
}

pub fn stream(events: &str) -> Vec<Step> {
    vec![write(STREAM_HEAD), chunk(events), chunk("")]
}

/// Each of `headers` ends in CRLF.
pub fn whole(status: u16, headers: &str, body: &str) -> Vec<Step> {
    let length = body.len();
    vec![write(&format!("HTTP/1.1 {status} X\r\n{headers}content-length: {length}\r\n\r\n{body}"))]
}

pub fn tls_acceptor(own: &CertifiedKey<KeyPair>) -> TlsAcceptor {
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    TlsAcceptor::from(Arc::new(config))
}
