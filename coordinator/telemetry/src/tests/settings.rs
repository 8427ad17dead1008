use super::*;
use crate::Error;
use crate::settings::{Collector, Settings, Signal};

const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://all.example:4318/base/");

fn collector(signal: Signal, variables: &[(&str, &str)]) -> Result<Option<Collector>, Error> {
    let settings = Settings { profile: &Default::default(), environment: &environment(variables) };
    settings.collector(signal, &Secrets::new())
}

fn urls(variables: &[(&str, &str)]) -> [String; 2] {
    [Signal::Traces, Signal::Metrics].map(|signal| {
        collector(signal, variables).unwrap().map(|found| found.url.into()).unwrap_or_default()
    })
}

#[test]
fn variables_choose_each_signals_collector() {
    let [traces, metrics] =
        ["http://all.example:4318/base/v1/traces", "http://all.example:4318/base/v1/metrics"];
    let own = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://own.example/spans");
    assert_eq!(urls(&[("OTEL_EXPORTER_OTLP_ENDPOINT", "")]), ["", ""]);
    assert_eq!(urls(&[ENDPOINT]), [traces, metrics]);
    assert_eq!(urls(&[ENDPOINT, own]), [own.1, metrics]);
    assert_eq!(urls(&[own]), [own.1, ""]);
    assert_eq!(urls(&[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")]), ["", ""]);
    assert_eq!(urls(&[ENDPOINT, ("OTEL_METRICS_EXPORTER", "none")]), [traces, ""]);
    assert_eq!(urls(&[ENDPOINT, ("OTEL_TRACES_SAMPLER", "always_off")]), ["", metrics]);
    assert_eq!(urls(&[("OTEL_TRACES_EXPORTER", "otlp")]), ["http://localhost:4318/v1/traces", ""]);
    let bare = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "all.example:4317"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_METRICS_INSECURE", "true"),
    ];
    assert_eq!(urls(&bare), ["https://all.example:4317/", "http://all.example:4317/"]);
}

#[test]
fn headers_are_percent_decoded() {
    let headers = ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20YQ==, x-team = a,");
    let headers = collector(Signal::Metrics, &[ENDPOINT, headers]).unwrap().unwrap().headers;
    assert_eq!([&headers["authorization"], &headers["x-team"]], ["Basic YQ==", "a"]);
}

#[test]
fn a_bad_setting_is_named_and_its_value_is_not() {
    for suffix in ["ENDPOINT", "PROTOCOL", "HEADERS", "TIMEOUT", "CERTIFICATE"] {
        let name = format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}");
        let error = collector(Signal::Traces, &[ENDPOINT, (&name, "hunter2")]).err().unwrap();
        let message = error.to_string();
        assert!(message.starts_with(&name) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn the_variables_headers_never_go_to_another_collector_that_the_profile_names() {
    let environment = environment(&[ENDPOINT, ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=hunter2")]);
    let accepts = |url: &str| {
        let profile =
            common::plan::Telemetry { otlp_endpoint: Some(url.into()), ..Default::default() };
        let settings = Settings { profile: &profile, environment: &environment };
        settings.collector(Signal::Traces, &Secrets::new()).is_ok()
    };
    assert!(accepts("http://all.example:4318/elsewhere"));
    assert!(!accepts("http://other.example:4318"));
}

#[test]
fn the_sampler_gives_a_ratio_and_a_bad_one_is_refused() {
    let ratio = |sampler, argument| {
        let variables =
            [ENDPOINT, ("OTEL_TRACES_SAMPLER", sampler), ("OTEL_TRACES_SAMPLER_ARG", argument)];
        let environment = environment(&variables);
        Settings { profile: &Default::default(), environment: &environment }.sample_ratio()
    };
    for (sampler, argument, expected) in [
        ("", "0.5", None),
        ("jaeger_remote", "endpoint=elsewhere", None),
        ("always_on", "0.5", Some(1.0)),
        ("parentbased_always_on", "", Some(1.0)),
        ("traceidratio", "", Some(1.0)),
        ("TraceIdRatio", "0", Some(0.0)),
        ("parentbased_traceidratio", "0.25", Some(0.25)),
    ] {
        assert_eq!(ratio(sampler, argument).unwrap(), expected, "{sampler}");
    }
    for argument in ["10%", "2", "-1", "NaN"] {
        let error = ratio("traceidratio", argument).unwrap_err().to_string();
        assert_eq!(error, "OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1");
    }
}
