use common::{Credential, SecretPlace, SecretSource};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use tokio::net::TcpListener;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use super::receiver::{attribute, text};
use super::*;

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];

fn busy_commit(spans: usize) -> Commit {
    Commit { frames: vec![frame(MEASURED, vec![traced(); spans])], ..commit_at(20) }
}

#[tokio::test]
async fn both_protocols_carry_both_signals_and_the_profiles_headers() {
    for protocol in PROTOCOLS {
        let receiver = Receiver::start(None);
        let mut spec = spec();
        let source = SecretSource::Env("KEY".into());
        let secrets = [(source.id(), "100%25 secret".into())].into();
        let profile = &mut spec.plan.telemetry;
        profile.credentials =
            vec![Credential { place: SecretPlace::Header("X-Key".into()), source }];
        profile.otlp_endpoint = Some(receiver.url.clone());
        profile.otlp_protocol = Some(protocol.into());
        let no_variables = environment(&[]);
        let telemetry =
            Telemetry::start_in(&no_variables, &spec, &secrets, &Cells::new()).await.unwrap();
        telemetry.observe(&busy_commit(1));
        assert_eq!(telemetry.finish().await, None, "{protocol}");

        assert!(has_client(&receiver));
        let Data::Histogram(ttft) = receiver.latest_metric("tokenstorm.ttft") else { panic!() };
        let [point] = &ttft.data_points[..] else { panic!("{ttft:?}") };
        assert_eq!((point.count, point.sum), (100, Some(5.05)));
        assert_eq!(point.bucket_counts.len(), point.explicit_bounds.len() + 1);
        assert_eq!(point.start_time_unix_nano, STARTED.0 * 1000);
        assert_eq!(attribute(&point.attributes, "region"), text("eu"));
        let received = receiver.received.lock().unwrap();
        assert!(received.headers.iter().all(|headers| headers["x-key"] == "100%25 secret"));
        let resource = received.spans[0].resource.as_ref().unwrap();
        assert_eq!(attribute(&resource.attributes, "service.instance.id"), text(&spec.name()));
    }
}

#[tokio::test]
async fn both_protocols_work_over_mutual_tls_and_check_the_collector() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let dir = tempfile::tempdir().unwrap();
    let [certificate_file, key_file] =
        [("cert", &certificate), ("key", &key)].map(|(name, pem)| {
            let path = dir.path().join(name);
            std::fs::write(&path, pem).unwrap();
            path.into_os_string().into_string().unwrap()
        });
    for protocol in PROTOCOLS {
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(&certificate, &key))
            .client_ca_root(Certificate::from_pem(&certificate));
        let receiver = Receiver::start(Some(tls));
        for trusted in ["", &certificate_file] {
            let variables = [
                ("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url.as_str()),
                ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
                ("OTEL_EXPORTER_OTLP_CERTIFICATE", trusted),
                ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &certificate_file),
                ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &key_file),
            ];
            let telemetry = start(&spec(), &variables).await;
            telemetry.observe(&busy_commit(1));
            let losses = telemetry.finish().await;
            assert_eq!(losses.is_some(), trusted.is_empty(), "{protocol}: {losses:?}");
            assert_eq!(has_client(&receiver), !trusted.is_empty(), "{protocol}");
        }
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_costs_a_bounded_queue_and_a_sentence() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let run = async |protocol| {
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "10"),
        ];
        let telemetry = start(&spec(), &variables).await;
        telemetry.observe(&busy_commit(25));
        assert_eq!(telemetry.shared.as_ref().unwrap().export_stats().spans_dropped, 15);
        telemetry.finish().await.unwrap()
    };
    // The requests, the run's start and its warm-up.
    let expected = "The collector missed 27 of 27 spans (it was too slow) and 1 of the metric \
        exports (it was too slow). The report is not affected.";
    let (grpc, http) = tokio::join!(run("grpc"), run("http/protobuf"));
    assert_eq!([grpc, http], [expected; 2]);
}

#[tokio::test]
async fn a_refusal_is_named_without_the_url() {
    let router = axum::Router::new().fallback(async || http::StatusCode::UNAUTHORIZED);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/?token=hunter2", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    let telemetry = start(&spec(), &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]).await;
    telemetry.observe(&busy_commit(1));
    let losses = telemetry.finish().await.unwrap();
    assert!(losses.matches("401").count() == 2 && !losses.contains("hunter2"), "{losses}");
}

#[tokio::test]
async fn without_settings_nothing_runs() {
    fn sendable<T: Send + Sync>(value: T) -> T {
        value
    }
    let telemetry = sendable(start(&spec(), &[]).await);
    telemetry.observe(&busy_commit(1));
    assert!(telemetry.tasks.is_empty() && telemetry.shared.is_none());
    assert_eq!(telemetry.finish().await, None);
}
