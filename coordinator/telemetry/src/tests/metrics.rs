use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, metric::Data};
use prost::Message;

use super::*;

const GRPC: (&str, &str) = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
const DELTA: (&str, &str) = ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "Delta");
const OFTEN: (&str, &str) = ("OTEL_METRIC_EXPORT_INTERVAL", "20");

fn endpoint(receiver: &Receiver) -> (&str, &str) {
    ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &receiver.url)
}

fn hundred_requests() -> Commit {
    Commit { frames: vec![frame(MEASURED, Vec::new())], ..commit_at(20) }
}

/// The sums over all points of the TTFT's samples and of the tokens.
fn added_up(receiver: &Receiver) -> (u64, f64) {
    let (mut samples, mut tokens) = (0, 0.0);
    for data in ["tokenstorm.ttft", "tokenstorm.tokens"].map(|name| receiver.metric(name)).concat()
    {
        match data {
            Data::Histogram(it) => samples += it.data_points.iter().map(|it| it.count).sum::<u64>(),
            Data::Sum(sum) => {
                for point in sum.data_points {
                    let Some(Value::AsDouble(value)) = point.value else { panic!("{point:?}") };
                    tokens += value;
                }
            }
            other => panic!("{other:?}"),
        }
    }
    (samples, tokens)
}

#[tokio::test]
async fn many_request_types_go_in_messages_of_a_megabyte() {
    let (receiver, mut spec) = (Receiver::start(None), spec());
    let named = |index| RequestType { name: format!("{index:0200}"), ..RequestType::default() };
    spec.plan.requests = (0..300).map(named).collect();
    let of_type =
        |index| frame(Cell { request_type: RequestTypeId(index), ..MEASURED }, Vec::new());
    let hourly = ("OTEL_METRIC_EXPORT_INTERVAL", "3600000");
    let telemetry = start(&spec, &[endpoint(&receiver), GRPC, hourly]).await;
    telemetry.observe(&Commit { frames: (0..300).map(of_type).collect(), ..commit_at(20) });
    assert_eq!(telemetry.finish().await, None);
    assert_eq!(added_up(&receiver), (300 * 100, 300.0 * 700.0));
    let sizes: Vec<_> =
        receiver.received.lock().unwrap().metrics.iter().map(Message::encoded_len).collect();
    assert!(sizes.iter().sum::<usize>() > 4 << 20, "{sizes:?}");
    assert!(sizes.iter().all(|&size| size <= 1_000_000), "{sizes:?}");
}

#[tokio::test]
async fn deltas_add_up_to_the_totals_across_an_outage_of_the_collector() {
    let receiver = Receiver::start(None);
    let telemetry = start(&spec(), &[endpoint(&receiver), GRPC, DELTA, OFTEN]).await;
    telemetry.observe(&hundred_requests());
    eventually(async || receiver.metric("tokenstorm.ttft").len() >= 2).await;
    receiver.received.lock().unwrap().is_down = true;
    telemetry.observe(&hundred_requests());
    let shared = telemetry.shared.clone().unwrap();
    eventually(async || shared.export_stats().metric_exports_failed >= 2).await;
    receiver.received.lock().unwrap().is_down = false;
    telemetry.observe(&hundred_requests());
    telemetry.finish().await;
    assert_eq!(added_up(&receiver), (300, 2100.0));

    let period = |data| {
        let Data::Histogram(ttft) = data else { panic!() };
        assert_eq!(ttft.aggregation_temporality(), AggregationTemporality::Delta);
        (ttft.data_points[0].start_time_unix_nano, ttft.data_points[0].time_unix_nano)
    };
    let periods: Vec<_> = receiver.metric("tokenstorm.ttft").into_iter().map(period).collect();
    assert!(periods.windows(2).all(|pair| pair[0].1 == pair[1].0), "{periods:?}");
    let Data::Gauge(spend) = receiver.latest_metric("tokenstorm.spend_usd") else { panic!() };
    assert_eq!(spend.data_points[0].value, Some(Value::AsDouble(0.75)));
}

#[tokio::test]
async fn after_a_resume_totals_hold_the_earlier_results_and_deltas_do_not() {
    for (temporality, expected) in [("cumulative", (200, 1400.0)), ("delta", (100, 700.0))] {
        let receiver = Receiver::start(None);
        let variables = environment(&[endpoint(&receiver), GRPC, (DELTA.0, temporality)]);
        let earlier = [(MEASURED, totals())].into();
        let telemetry =
            Telemetry::start_in(&variables, &spec(), &Secrets::new(), &earlier).await.unwrap();
        telemetry.observe(&hundred_requests());
        assert_eq!(telemetry.finish().await, None);
        assert_eq!(added_up(&receiver), expected, "{temporality}");
    }
}
