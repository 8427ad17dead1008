use common::assessment::Outcome;
use common::{EndpointStatus, FinishedStep, Percentiles, Presence, StopReason, WorkerStatus};
use ratatui::layout::Size;
use unicode_width::UnicodeWidthStr;

use super::*;

fn crowded() -> Status {
    let hostile = "日本\x1b[2J\r\n\u{202e}\u{9b}".repeat(40);
    let endpoint = EndpointStatus {
        name: hostile.clone(),
        succeeded: 1_234_567,
        failed: 3,
        commonest_error: Some(hostile.clone()),
        output_tokens_per_s: 4000.0,
        ttft_ms: Some(Percentiles { p50: 41.0, p95: 1500.0, p99: 2000.0 }),
        ..EndpointStatus::default()
    };
    let worker = |number: u32| WorkerStatus {
        region: format!("{}{hostile}", number % 50),
        presence: if number == 7 { Presence::Lost } else { Presence::Live },
        in_flight: 2,
        ..WorkerStatus::default()
    };
    Status {
        phase: "draining (interrupted)".into(),
        elapsed_s: 4000.0,
        progress: Some(0.5),
        spend_usd: Some(1.25),
        max_spend_usd: Some(5.0),
        endpoints: vec![endpoint],
        workers: (0..1000).map(worker).collect(),
        finished_steps: vec![FinishedStep { name: hostile.clone(), ..FinishedStep::default() }; 8],
        events: vec![hostile; 8],
        stop_reason: Some(StopReason::Interrupted),
        ..Status::default()
    }
}

fn drawn(status: &Status, room: Size) -> Vec<String> {
    let buffer = Dashboard::default().render(status, room);
    canvas::rows(&buffer).map(|row| row.into_iter().map(|(_, text)| text).collect()).collect()
}

fn assert_harmless(lines: &[String], columns: usize) {
    for line in lines {
        let is_plain = !line.contains(|letter: char| letter.is_control() || letter == '\u{202e}');
        assert!(is_plain && line.width() <= columns, "{line:?}");
    }
}

#[test]
fn hostile_text_stays_text_within_any_window() {
    for room in [Size::new(49, 7), Size::new(79, 12), Size::new(100, 60)] {
        let lines = drawn(&crowded(), room);
        assert!(lines.len() <= room.height.into());
        assert_harmless(&lines, room.width.into());
    }
    assert_harmless(&Log::default().news(&crowded()), 100);
    assert_harmless(&describe(&crowded()).split('\n').map(String::from).collect::<Vec<_>>(), 100);
}

#[test]
fn a_small_window_still_shows_what_matters() {
    let screen = drawn(&crowded(), Size::new(79, 9)).join("\n");
    for wanted in ["1:06:40", "second Ctrl-C", "$1.25 of $5.00", "1,234,567 ok, 3 failed"] {
        assert!(screen.contains(wanted), "{wanted} in\n{screen}");
    }
    assert!(screen.contains("50 regions: 999 live, 1 lost, 2,000 in flight"), "{screen}");
}

#[test]
fn each_event_and_phase_is_said_once() {
    let mut log = Log::default();
    let mut news = |phase: &str, events: &[&str]| {
        let events = events.iter().map(|&event| event.into()).collect();
        log.news(&Status { phase: phase.into(), events, ..Status::default() }).join("|")
    };
    assert_eq!(news("probe", &["lost", "back"]), "[0:00] lost|[0:00] back|[0:00] probe");
    assert_eq!(news("probe", &["lost", "back"]), "");
    assert_eq!(news("load", &["back", "lost"]), "[0:00] lost|[0:00] load");
}

#[test]
fn the_slo_and_the_finished_steps_are_shown_and_each_step_is_said_once() {
    let step = |step, slo| FinishedStep {
        step,
        name: format!("concurrency={step}"),
        slo: Some(slo),
        output_tokens_per_s: Some(1200.0),
        ttft_p95_ms: Some(80.0),
        ..FinishedStep::default()
    };
    let endpoint = EndpointStatus {
        succeeded: 9,
        slo: Some(Outcome::Missed),
        slo_reason: Some("ttft.p95 is 2 s".into()),
        ..EndpointStatus::default()
    };
    let finished_steps = vec![step(4, Outcome::Met)];
    let mut status = Status { endpoints: vec![endpoint], finished_steps, ..Status::default() };
    let done = "concurrency=4: SLO met, 1,200 tok/s, ttft p95 80.0 ms";
    for shown in [drawn(&status, Size::new(79, 23)).join("\n"), describe(&status)] {
        assert!(
            shown.contains(done) && shown.contains("missed so far: ttft.p95 is 2 s"),
            "{shown}"
        );
    }
    let mut log = Log::default();
    assert_eq!(log.news(&status), [format!("[0:00] done {done}")]);
    status.finished_steps.push(step(8, Outcome::Missed));
    let news = log.news(&status);
    assert!(news.len() == 1 && news[0].contains("concurrency=8: SLO missed"), "{news:?}");
}

#[test]
fn a_long_run_has_fewer_lines() {
    let mut log = Log::default();
    let mut lines_in = |seconds: std::ops::Range<u32>| -> usize {
        let status = |second: u32| Status { elapsed_s: second.into(), ..Status::default() };
        seconds.map(|second| log.news(&status(second)).len()).sum()
    };
    assert_eq!(lines_in(1..51), 10);
    lines_in(51..86_400);
    assert_eq!(lines_in(86_400..90_000), 6);
}
