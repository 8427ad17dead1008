//! Which requests are traced.

use crate::harness::*;

/// For each of 100 requests: whether its `traceparent` said "sampled", and its trace id. Then the
/// ids that the records have.
fn traces(sampler: &str, settings: &str) -> (Vec<(bool, String)>, Vec<String>) {
    let (home, mock) = (Home::new(), Mock::start(|_, _| chat_stream("Hello")));
    let collector = ClosedPort::new();
    let url = format!("http://{}", collector.address());
    let variables = [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &url[..]),
        ("OTEL_TRACES_SAMPLER", sampler),
        ("OTEL_TRACES_SAMPLER_ARG", "0.5"),
    ];
    let rest = format!("[load]\nconcurrency = 4\nrequests = 100\n[telemetry]\n{settings}");
    home.write("profile.toml", &profile(&mock.url, &rest));
    let report =
        home.spawn_with(&variables, &format!("run profile.toml --out out {COLD}")).report();
    let parent = |head: &str| {
        let parent = head.lines().find_map(|line| line.strip_prefix("traceparent: ")).unwrap();
        (parent.ends_with("-01"), parent[3..35].to_owned())
    };
    let sent: Vec<_> = mock.seen().iter().map(|seen| parent(&seen.head)).collect();
    assert_eq!(sent.len(), 100);
    let kept = report.records.iter().filter_map(|record| record["trace_id"].as_str());
    (sent, kept.map(String::from).collect())
}

#[test]
fn always_on_traces_every_request() {
    let (sent, kept) = traces("parentbased_always_on", "");
    assert!(sent.iter().all(|(sampled, id)| *sampled && kept.contains(id)));
}

#[test]
fn a_ratio_goes_by_the_trace_id_alone() {
    let (sent, kept) = traces("traceidratio", "");
    for (sampled, id) in sent {
        let is_in_lower_half = id.as_bytes()[16] < b'8';
        assert_eq!([sampled, kept.contains(&id)], [is_in_lower_half; 2], "{id}");
    }
}

#[test]
fn a_stated_limit_on_spans_holds_against_the_sampler() {
    let (sent, kept) = traces("always_on", "spans_per_s = 0");
    assert!(kept.is_empty() && sent.iter().all(|(sampled, _)| !sampled));
}
