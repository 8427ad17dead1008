//! The `/metrics` page.

use std::future::IntoFuture;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::catalog::{BOUNDS, collect};
use super::family::{Buckets, Family, Labels, Points};
use crate::run_end::RunEnd;
use crate::state::Shared;

/// Scrapers send this header and curl does not. The end of a run waits only for a scraper.
const SCRAPER_HEADER: &str = "x-prometheus-scrape-timeout-seconds";
/// Assumed until a second scrape shows the true one.
const USUAL_INTERVAL: Duration = Duration::from_secs(15);
const MAX_LINGER: Duration = Duration::from_secs(30);
const SLACK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Scrape {
    at: Instant,
    interval: Duration,
}

/// Serves until the run has ended and a regular scraper has seen its final counts.
pub async fn serve(listener: TcpListener, shared: Arc<Shared>, end: RunEnd) {
    let (note_scrape, mut latest_scrape) = watch::channel(None::<Scrape>);
    let page = move |headers: HeaderMap| async move {
        if headers.contains_key(SCRAPER_HEADER) {
            note_scrape.send_modify(|latest| {
                let interval = latest.map_or(USUAL_INTERVAL, |before| before.at.elapsed());
                *latest = Some(Scrape { at: Instant::now(), interval });
            });
        }
        let text = render(&collect(shared).await);
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
    };
    let (serving, stopped) = watch::channel(());
    let server = axum::serve(listener, Router::new().route("/metrics", get(page)))
        .with_graceful_shutdown(RunEnd(stopped).wait());
    let mut server = std::pin::pin!(server.into_future());
    let linger = async {
        end.wait().await;
        let next_scrape =
            latest_scrape.borrow_and_update().map(|scrape| scrape.at + scrape.interval);
        if let Some(due) = next_scrape.filter(|&due| due <= Instant::now() + MAX_LINGER) {
            let _ = timeout_at(due + SLACK, latest_scrape.changed()).await;
        }
    };
    tokio::select! {
        _ = &mut server => return,
        () = linger => drop(serving),
    }
    let _ = timeout(SLACK, server).await;
}

fn render(families: &[Family]) -> String {
    let mut page = String::new();
    for Family { name, unit, help, points } in families {
        let (kind, suffix) = match points {
            Points::Counter(_) => ("counter", "_total"),
            Points::Gauge(_) => ("gauge", ""),
            Points::Histogram(_) => ("histogram", ""),
        };
        let name =
            format!("tokenstorm_{name}{}{suffix}", if *unit == "s" { "_seconds" } else { "" });
        page += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        match points {
            Points::Counter(points) | Points::Gauge(points) => page.extend(
                points
                    .iter()
                    .map(|(labels, value)| format!("{name}{{{}}} {value}\n", quoted(labels))),
            ),
            Points::Histogram(points) => page.extend(
                points.iter().map(|(labels, buckets)| histogram(&name, &quoted(labels), buckets)),
            ),
        }
    }
    page
}

fn histogram(name: &str, labels: &str, Buckets { counts, sum_s }: &Buckets) -> String {
    let bounds = BOUNDS.iter().map(|bound| bound.as_secs_f64().to_string()).chain(["+Inf".into()]);
    let (mut lines, mut total) = (String::new(), 0);
    for (bound, count) in bounds.zip(counts) {
        total += count;
        lines += &format!("{name}_bucket{{{labels},le=\"{bound}\"}} {total}\n");
    }
    lines + &format!("{name}_sum{{{labels}}} {sum_s}\n{name}_count{{{labels}}} {total}\n")
}

fn quoted(labels: &Labels) -> String {
    let pairs = labels.iter().map(|(name, value)| {
        format!(
            "{name}=\"{}\"",
            value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
        )
    });
    pairs.collect::<Vec<_>>().join(",")
}
