//! What stands between a company's users and its models: TLS of its own, SOCKS, and compression.

use std::io::Write;

use common::{Lane, Micros, RequestIds, RunId, StepId};
use flate2::write::GzEncoder;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio_rustls::TlsAcceptor;

use crate::mock::{EVENTS, Mock, STREAM_HEAD, Step, chunk, whole, write};
use crate::*;

/// As `openssl req -x509` makes one: it calls itself a CA, and lists no names.
fn self_signed() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate from this CA and its key, as PEM.
fn identity_from(ca: &CertifiedIssuer<KeyPair>) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["me".into()]).unwrap().signed_by(&key, ca).unwrap();
    (certificate.pem(), key.serialize_pem())
}

/// TLS in front of a mock. With `client_ca` it wants a client certificate.
#[expect(deprecated, reason = "ring is the only provider that is built")]
async fn tls_gateway(
    own: &CertifiedIssuer<'_, KeyPair>,
    client_ca: Option<&CertifiedIssuer<'_, KeyPair>>,
) -> String {
    let config = ServerConfig::builder();
    let config = match client_ca {
        None => config.with_no_client_auth(),
        Some(ca) => {
            let mut roots = RootCertStore::empty();
            roots.add(ca.der().clone()).unwrap();
            config.with_client_cert_verifier(
                WebPkiClientVerifier::builder(roots.into()).build().unwrap(),
            )
        }
    };
    let config = config
        .with_single_cert(vec![own.der().clone()], own.key().serialize_der().try_into().unwrap());
    let (acceptor, behind) =
        (TlsAcceptor::from(Arc::new(config.unwrap())), Mock::streaming().await);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    spawn_local(async move {
        loop {
            let accepted =
                acceptor.accept(listener.accept().await.unwrap().0).into_fallible().await;
            let mut far = TcpStream::connect(&behind.url["http://".len()..]).await.unwrap();
            spawn_local(async move {
                match accepted {
                    Ok(mut near) => _ = copy_bidirectional(&mut near, &mut far).await,
                    // Closing with unread input would reset the connection ahead of the alert.
                    Err((_, mut socket)) => _ = socket.read_to_end(&mut Vec::new()).await,
                }
            });
        }
    });
    url
}

#[test]
fn a_self_signed_certificate_is_trusted_only_as_it_is_or_when_checks_are_off() {
    run(async {
        let (own, other) = (self_signed(), self_signed());
        let url = tls_gateway(&own, None).await;
        for (ca_pem, insecure, expected) in [
            (Some(own.pem()), false, None),
            (None, true, None),
            (None, false, Some(ErrorKind::Tls)),
            (Some(other.pem()), false, Some(ErrorKind::Tls)),
        ] {
            let mut plan = plan(Api::OpenaiChat, &url);
            let connection = &mut plan.endpoints[0].connection;
            (connection.ca_pem, connection.insecure) = (ca_pem, insecure);
            let reply = send(&client(plan)).await;
            assert_eq!(kind(&reply), expected);
            assert!(expected.is_none() || message(&reply).contains("`ca_file`"), "{reply:?}");
        }
    });
}

#[test]
fn a_client_certificate_is_shown_and_can_rotate() {
    run(async {
        let (own, ca) = (self_signed(), self_signed());
        let mut plan = plan(Api::OpenaiChat, &tls_gateway(&own, Some(&ca)).await);
        let connection = &mut plan.endpoints[0].connection;
        (connection.ca_pem, connection.lifetime) = (Some(own.pem()), Some(Micros::ZERO));
        let reply = send(&client(plan.clone())).await;
        assert!(reply.is_free() && message(&reply).contains("client_cert_file"), "{reply:?}");

        plan.endpoints[0].default_target.credentials = vec![
            credential(SecretPlace::ClientCertificate, "C"),
            credential(SecretPlace::ClientKey, "K"),
        ];
        let (wrong, right) = (identity_from(&self_signed()), identity_from(&ca));
        let client =
            Client::new(Arc::new(plan), "", &secrets(&[("C", &wrong.0), ("K", &wrong.1)])).unwrap();
        assert_eq!(kind(&send(&client).await), Some(ErrorKind::Tls));
        let halfway = client.set_secrets(&secrets(&[("C", &right.0), ("K", &wrong.1)]));
        assert!(halfway.unwrap_err().to_string().contains("is not the key of"));
        client.set_secrets(&secrets(&[("C", &right.0), ("K", &right.1)])).unwrap();
        assert_eq!(kind(&send(&client).await), None);
    });
}

#[test]
fn a_socks_proxy_gets_the_login_and_the_name() {
    async fn field(socket: &mut TcpStream) -> String {
        let mut bytes = vec![0; socket.read_u8().await.unwrap().into()];
        socket.read_exact(&mut bytes).await.unwrap();
        String::from_utf8(bytes).unwrap()
    }
    run(async {
        let (server, listener) =
            (Mock::streaming().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        let mut plan = plan(Api::OpenaiChat, "http://llm.test");
        plan.endpoints[0].connection.proxy =
            Some(format!("socks5h://{}", listener.local_addr().unwrap()));
        let proxy = spawn_local(async move {
            let mut near = listener.accept().await.unwrap().0;
            near.read_u8().await.unwrap();
            field(&mut near).await;
            near.write_all(&[5, 2]).await.unwrap();
            near.read_u8().await.unwrap();
            let (user, password) = (field(&mut near).await, field(&mut near).await);
            near.write_all(&[1, 0]).await.unwrap();
            near.read_u32().await.unwrap();
            let (host, port) = (field(&mut near).await, near.read_u16().await.unwrap());
            near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
            let mut far = TcpStream::connect(&server.url["http://".len()..]).await.unwrap();
            spawn_local(async move { copy_bidirectional(&mut near, &mut far).await });
            format!("{user} {password} {host}:{port}")
        });
        let client = client_with_secret(plan, SecretPlace::ProxyAuth, "me:p%41:@s");
        assert_eq!(kind(&send(&client).await), None);
        assert_eq!(proxy.await.unwrap(), "me p%41:@s llm.test:80");
    });
}

#[test]
fn a_gzipped_stream_is_read_as_it_comes_though_it_was_not_asked_for() {
    run(async {
        let server = Mock::start(|_| {
            let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(EVENTS.as_bytes()).and_then(|()| gzip.flush()).unwrap();
            let head = STREAM_HEAD.replace("OK\r\n", "OK\r\ncontent-encoding: gzip\r\n");
            // The stream never ends, so only a decoder that keeps up sees the end marker.
            vec![write(&head), chunk(gzip.get_ref()), Step::Pause(std::time::Duration::MAX)]
        })
        .await;
        let reply = send(&client(plan(Api::OpenaiChat, &server.url))).await;
        assert_eq!((kind(&reply), reply.answer.as_str()), (None, "Hi"));
        assert_eq!(server.last().header("accept-encoding"), Some("identity"));

        let brotli = Mock::start(|_| whole(200, "content-encoding: br\r\n", "?")).await;
        assert!(
            message(&send(&client(plan(Api::OpenaiChat, &brotli.url))).await).contains("with br")
        );
    });
}

#[test]
fn ids_fill_the_profile_s_placeholders_and_not_a_prompt_s() {
    run(async {
        let server = Mock::streaming().await;
        let ids = RequestIds::new(RunId(1), StepId(0), Lane::default(), 7, 0);
        for api in [Api::OpenaiChat, Api::Custom] {
            let mut plan = plan(api, &server.url);
            plan.endpoints[0].headers.insert("X-Session-ID".into(), "s-{{session}}".into());
            plan.requests[0]
                .body
                .insert("metadata".into(), json!({"ids": ["{{request}}/{{session}}"]}));
            let (client, prompt) = (client(plan), question("What is {{session}}?"));
            client.send(&client.prepare(RequestSpec { ids, ..spec(&prompt) }), options()).await;
            let sent = server.last();
            assert_eq!(sent.header("x-session-id").unwrap(), format!("s-{}", ids.session));
            let body: serde_json::Value = serde_json::from_str(&sent.body).unwrap();
            assert_eq!(body["metadata"]["ids"][0], format!("{}/{}", ids.request, ids.session));
            assert!(sent.body.contains("What is {{session}}?"));
        }
    });
}

#[test]
fn each_api_s_list_of_models_is_found_beside_its_requests() {
    run(async {
        for (api, base, target, list) in [
            (Api::OpenaiChat, "/llm/v1", "/llm/v1/models", r#"{"data": [{"id": "a"}]}"#),
            (Api::Anthropic, "", "/v1/models", r#"{"data": [{"id": "a"}]}"#),
            (Api::Ollama, "", "/api/tags", r#"{"models": [{"name": "a"}]}"#),
            (Api::Gemini, "", "/v1beta/models", r#"{"models": [{"name": "models/a"}]}"#),
        ] {
            let server = Mock::start(move |_| whole(200, "", list)).await;
            let client = client(plan(api, &format!("{}{base}", server.url)));
            assert_eq!(client.models(EndpointId(0), RequestTypeId(0)).await.unwrap(), ["a"]);
            assert_eq!(server.last().target(), target);
        }
    });
}
