use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::*;
use crate::state::Shared;
use crate::{Error, RunEnd, connect, metrics};

struct Page {
    url: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Page {
    async fn serve(spec: &RunSpec, cells: &Cells) -> (Self, watch::Sender<()>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/metrics", listener.local_addr().unwrap());
        let (shared, (running, end)) = (Arc::new(Shared::new(spec, cells)), watch::channel(()));
        let server = tokio::spawn(metrics::serve(listener, shared.clone(), RunEnd(end)));
        (Self { url, shared, server }, running)
    }

    async fn scrape(&self) -> String {
        let client = connect::http_builder(false, None).unwrap().build().unwrap();
        let request = client.get(&self.url).header("X-Prometheus-Scrape-Timeout-Seconds", "10");
        request.send().await.unwrap().text().await.unwrap()
    }
}

#[tokio::test]
async fn counts_go_on_from_before_a_resume_and_keep_phases_apart() {
    let (page, _running) = Page::serve(&spec(), &[(MEASURED, totals())].into()).await;
    let frames = vec![
        frame(MEASURED, Vec::new()),
        frame(Cell { stage: StageId(0), ..MEASURED }, Vec::new()),
    ];
    let lost = MemberLog {
        id: common::MemberId(1),
        pending: vec![(MEASURED, 3)],
        ..member(Presence::Lost)
    };
    let members = vec![member(Presence::Live), lost];
    page.shared.run().apply(&Commit { frames, members, ..commit_at(20) });
    let labels = r#"endpoint="prod",region="eu",request_type="default",phase="#;
    let text = page.scrape().await.replace(labels, "");
    for line in [
        r#"requests_total{"measured",outcome="succeeded"} 200"#,
        r#"requests_total{"warmup",outcome="succeeded"} 100"#,
        r#"errors_total{"measured",kind="timeout"} 2"#,
        r#"tokens_total{"measured",type="output"} 1400"#,
        r#"unknown_requests{"measured"} 3"#,
        r#"ttft_seconds_bucket{"measured",le="0.0225"} 44"#,
        r#"ttft_seconds_bucket{"measured",le="+Inf"} 200"#,
        r#"ttft_seconds_sum{"measured"} 10.1"#,
        r#"latency_seconds{endpoint="prod",metric="ttft",percentile="99.9"} 0.1"#,
        r#"workers{region="eu",state="lost"} 1"#,
        r#"in_flight_requests{region="eu"} 7"#,
        "spend_usd{} 0.75",
        "max_spend_usd{} 5",
    ] {
        assert!(text.contains(&format!("\ntokenstorm_{line}\n")), "{line}");
    }
}

#[tokio::test]
async fn names_stay_text_and_an_unpriced_run_has_no_spend() {
    let mut spec = spec();
    spec.plan.endpoints[0].name = "a\"} 1\nb\\".into();
    spec.plan.endpoints[0].default_target.price = None;
    let (page, _running) = Page::serve(&spec, &[(MEASURED, totals())].into()).await;
    page.shared.run().apply(&commit_at(20));
    let text = page.scrape().await;
    assert!(text.contains(r#"endpoint="a\"} 1\nb\\",region"#));
    assert!(!text.contains("tokenstorm_spend_usd"));
}

#[tokio::test]
async fn the_page_stays_for_one_more_scrape() {
    let (page, running) = Page::serve(&spec(), &Cells::new()).await;
    assert!(page.scrape().await.contains("version=\"1.2.3\"} 1\n"));
    let mut last = commit_at(20);
    last.log.ended = true;
    page.shared.run().apply(&last);
    drop(running);
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert!(page.scrape().await.contains("version=\"1.2.3\"} 0\n"));
    page.server.await.unwrap();
}

#[tokio::test]
async fn a_taken_port_is_refused_at_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut spec = spec();
    spec.plan.telemetry.prometheus_listen = Some(taken.local_addr().unwrap().to_string());
    let started =
        Telemetry::start_in(&environment(&[]), &spec, &Secrets::new(), &Cells::new()).await;
    assert!(matches!(started, Err(Error::Listen { .. })));
}

#[tokio::test]
async fn the_dashboard_asks_only_for_metrics_that_exist() {
    let (page, _running) = Page::serve(&spec(), &[(MEASURED, totals())].into()).await;
    page.shared.run().apply(&Commit { members: vec![member(Presence::Live)], ..commit_at(20) });
    let text = page.scrape().await;
    let dashboard = include_str!("../../../../deploy/grafana/tokenstorm.json");
    let words = dashboard.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("tokenstorm_")).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(text.contains(&format!("\n{name}{{")), "{name}");
    }
}
