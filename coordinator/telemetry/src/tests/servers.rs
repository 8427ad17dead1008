use std::sync::{Arc, Mutex};

use axum::response::Redirect;
use axum::routing::get;
use common::{Credential, SecretPlace, SecretSource, ServerSample};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use super::*;

fn scrape(endpoint: Endpoint, secrets: Secrets) -> Arc<Mutex<Vec<ServerSample>>> {
    let mut plan = spec().plan;
    plan.endpoints.push(endpoint);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let list = seen.clone();
    let on_sample = move |sample| list.lock().unwrap().push(sample);
    tokio::spawn(crate::scrape_servers(plan.into(), secrets, watch::channel(0).1, on_sample));
    seen
}

#[tokio::test]
async fn a_stalled_huge_or_moved_page_gives_nothing_and_holds_up_no_other() {
    let router = axum::Router::new()
        .route("/stalled", get(std::future::pending::<()>))
        .route("/huge", get(async || format!("tgi_queue_size 1\n{}", "#".repeat(9 << 20))))
        .route("/moved", get(async || Redirect::temporary("/good")))
        .route("/good", get(async || "tgi_queue_size 4"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    let urls = ["stalled", "huge", "moved", "good"].map(|path| format!("http://{address}/{path}"));
    let seen =
        scrape(Endpoint { metrics_urls: urls.into(), ..Endpoint::default() }, Secrets::new());
    eventually(async || seen.lock().unwrap().len() >= 2).await;
    for sample in seen.lock().unwrap().iter() {
        assert_eq!((sample.endpoint, sample.replica, sample.queued), (EndpointId(1), 3, Some(4.0)));
    }
}

#[tokio::test]
async fn insecure_applies_to_every_page_and_a_client_certificate_only_to_its_own_origin() {
    #[expect(deprecated, reason = "ring builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    // Its queue is 1 for a client that showed a certificate.
    let page = async |request: axum::extract::Request| {
        type Info =
            tonic::transport::server::TlsConnectInfo<tonic::transport::server::TcpConnectInfo>;
        let shown = request.extensions().get::<Info>().unwrap().peer_certs().is_some();
        format!("tgi_queue_size {}", u8::from(shown))
    };
    let mut origins = Vec::new();
    for _ in 0..2 {
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(&certificate, &key))
            .client_ca_root(Certificate::from_pem(&certificate))
            .client_auth_optional(true);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        origins.push(format!("https://{}/", listener.local_addr().unwrap()));
        let routes = axum::Router::new().route("/", get(page)).into();
        let mut server = Server::builder().accept_http1(true).tls_config(tls).unwrap();
        let incoming = tonic::transport::server::TcpIncoming::from(listener);
        tokio::spawn(server.add_routes(routes).serve_with_incoming(incoming));
    }
    let mut endpoint = Endpoint { metrics_urls: origins.clone(), ..Endpoint::default() };
    (endpoint.default_target.url, endpoint.connection.insecure) = (origins[0].clone(), true);
    let mut secrets = Secrets::new();
    for (place, pem) in
        [(SecretPlace::ClientCertificate, certificate), (SecretPlace::ClientKey, key)]
    {
        let source = SecretSource::File(format!("{place:?}").into());
        secrets.insert(source.id(), pem.into());
        endpoint.default_target.credentials.push(Credential { place, source });
    }
    let seen = scrape(endpoint, secrets);
    let queued = |replica| seen.lock().unwrap().iter().find(|it| it.replica == replica)?.queued;
    eventually(async || queued(0).and(queued(1)).is_some()).await;
    assert_eq!([queued(0), queued(1)], [Some(1.0), Some(0.0)]);
}
