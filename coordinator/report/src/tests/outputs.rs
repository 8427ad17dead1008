use std::fs;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use journal::{AcceptedFrame, Commit, Journal};
use proto::Message;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::output;

pub const HOSTILE: &str = "=cmd()|\x1b[2J\u{202e}\r\n</script><img src=x onerror=alert(1)>\"&[a](http://b) @team \u{ffff}";

pub fn hostile(name: &'static str) -> Fixture {
    let other = format!("{name}2");
    let mut run = Fixture::new(users(1.0)).with_lanes(&[name, &other], &[name, &other]);
    run.plan().requests =
        [name, &other].map(|name| RequestType { name: name.into(), ..Default::default() }).into();
    run.plan().labels.insert(name.into(), name.into());
    run.plan().load.replicate = true;
    run.plan().endpoints[0].default_target.model = name.into();
    run.log().steps[LOAD].step.shape.stages[0].name = name.into();
    run.add_member(name, Presence::Lost).pending = vec![(cell(LOAD), 1)];
    run.contents.events.push(Event { at: secs(3), text: name.into() });
    run.with_slo()
        .with(Requests { cell: cell(BASELINE), ..requests() })
        .with(Requests { worker: name, ..requests() })
        .with(Requests { cell: in_lane(LOAD, 1, 1), ..requests() })
        .with(failures(5, ErrorKind::ServerError, name))
        .with(failures(1, ErrorKind::Malformed, name))
}

fn rendered(
    report: &Report,
    render: fn(&Report, &mut dyn std::io::Write) -> std::io::Result<()>,
) -> String {
    let mut bytes = Vec::new();
    render(report, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn the_terminal_leads_with_the_verdict_and_fits_whatever_the_names() {
    let long = ["x", "模型", "❤\u{fe0f}", "e\u{301} "].map(|part| &*part.repeat(300).leak());
    let mut runs = Vec::from(long.map(hostile));
    runs.extend([hostile(HOSTILE), hostile("a")]);
    for run in runs {
        let text = run.report().terminal(false);
        assert!(text.starts_with("FAIL (partial)  The SLO is missed"), "{text}");
        assert!(text.lines().all(|line| line.width() <= 80), "{text}");
    }
}

#[test]
fn hostile_text_stays_text_in_every_format() {
    let report = hostile(HOSTILE).report();
    let [summary, timeline] =
        [output::summary_csv, output::timeline_csv].map(|csv| rendered(&report, csv));
    let (page, markdown, junit) = (report.html(), report.markdown(), output::junit(&report));
    // The page's own scripts come after its content.
    let content = page.split("</main>").next().unwrap();
    for text in [&report.terminal(false), &summary, &timeline, content, &markdown, &junit] {
        assert_says(text, "onerror");
        assert!(!text.contains(['\x1b', '\r', '\u{202e}', '\u{ffff}']), "{text}");
    }
    assert!(!content.contains("<img") && !junit.contains("<img"));
    assert_eq!(content.matches("</script>").count(), content.matches("<script ").count());
    for markup in [">\"&", "[a](", "://", "@team", ")|"] {
        assert!(!markdown.contains(markup), "{markup} is in {markdown}");
    }
    for csv in [summary, timeline] {
        for row in csv::Reader::from_reader(csv.as_bytes()).records() {
            assert!(!row.unwrap().iter().any(|field| field.starts_with('=')));
        }
    }
    assert!(report.summary.by_endpoint.0[0].0 == HOSTILE, "JSON keeps names as they are");
}

#[test]
fn junit_counts_the_verdict_and_each_objective() {
    let run = Fixture::new(users(1.0)).with_slo().with(Requests { ttft: ms(300), ..requests() });
    let junit = output::junit(&run.report());
    assert_says(&junit, r#"tests="3" failures="2" errors="0""#);
    assert_says(&junit, r#"name="ttft.p95"><failure message="ttft.p95 is 300.0 ms"#);
}

fn with_outage() -> Report {
    let five = Requests { count: 5, ..requests() };
    let mut run =
        Fixture::new(users(1.0)).with(five.clone()).with(Requests { first: secs(15), ..five });
    run.log().outages = vec![span(5, 15)];
    run.report()
}

#[test]
fn the_timeline_shows_a_gap() {
    let timeline = rendered(&with_outage(), output::timeline_csv);
    assert_says(&timeline, "\n4,1,prod,eu,2,load,false,false,1,1,1,0,0,0,1,101,1,,100,");
    assert_says(&timeline, "\n5,10,prod,eu,2,load,false,true,0,0,0,0,0,0,0,0,0,,,");
}

#[test]
fn the_interval_log_reads_back() {
    let report = with_outage();
    let log = rendered(&report, output::interval_log);
    let starts =
        IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(line) if line.tag()?.as_str() == "prod.ttft" => {
                Some(line.start_timestamp().as_secs())
            }
            _ => None,
        });
    assert_eq!(Vec::from_iter(starts), [0, 1, 2, 3, 4, 15, 16, 17, 18, 19]);
}

#[test]
fn a_week_makes_a_page_under_three_megabytes() {
    const WEEK_S: u64 = 7 * 24 * 3600;
    let mut run = Fixture::new(users(1.0)).with_lanes(&["a", "b", "c"], &["eu"]);
    for endpoint in 0..3 {
        let cell = in_lane(LOAD, endpoint, 0);
        let gap = secs(WEEK_S / 3000);
        run = run.with(Requests { cell, count: 3000, gap, ttft: Micros(123_457), ..requests() });
    }
    let events = (0..20_000).map(|at| Event { at: secs(at * 30), text: "worker lost".repeat(20) });
    run.contents.events = events.collect();
    let page = run.report().html();
    assert!(page.len() < 3_000_000, "{} bytes", page.len());
    assert_says(&page, "Licensed to the Apache Software Foundation");
}

#[test]
fn every_file_is_written_from_a_live_journal_and_from_an_empty_one() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Fixture::new(users(1.0)).with_slo().with(Requests { count: 1, ..requests() });
    run.log().ended = false;
    run.add_member("a", Presence::Live);
    let state = run.contents.state;
    let mut writer = Journal::create(dir.path(), &state.spec).unwrap();
    assert_eq!(crate::read(dir.path()).unwrap().verdict(), Verdict::Inconclusive);
    assert!(!dir.path().join("summary.json").exists());
    crate::write_all(dir.path()).unwrap();

    let record = proto::Record {
        send_lag_us: 1500,
        due_us: 2000,
        event_gaps_us: vec![900_000, 45_000],
        trace: Some(vec![0xab; 24]),
        ..run.records[0].1.clone()
    };
    let records = proto::Records { records: vec![record] }.encode_to_vec().into();
    let key = PieceKey { cell: cell(LOAD), ..PieceKey::default() };
    let results =
        Results { pieces: [(key, state.cells[&cell(LOAD)].clone())].into(), ..Results::default() };
    let frame =
        proto::Frame { results: Some((&results).into()), records, ..proto::Frame::default() };
    let frames = vec![AcceptedFrame { worker: "a".into(), frame, results }];
    writer
        .commit(&Commit { log: state.log, members: state.members, frames, ..Commit::default() })
        .unwrap();
    let report = crate::write_all(dir.path()).unwrap();

    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    assert_eq!(read("summary.json"), report.json());
    assert_eq!(report.summary.overall.requests.succeeded, 1);
    for name in
        ["summary.csv", "summary.md", "timeline.csv", "report.html", "junit.xml", "latency.hlog"]
    {
        assert!(!read(name).is_empty(), "{name}");
    }
    let mut names = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().ends_with(".tmp")));
    let row: Value = serde_json::from_str(&read("requests.jsonl")).unwrap();
    let expected = json!({
        "phase": "measured", "stage": "load", "endpoint": "prod", "region": "eu", "worker": "a",
        "request": "default", "outcome": "succeeded", "due_ms": 2.0, "sent_ms": 3.5, "ttft_ms": 100.0,
        "output_tokens": 101, "weight": 1, "cost_usd": null, "event_ms": [900.0, 945.0],
        "trace_id": "ab".repeat(16),
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(row.get(name), Some(value), "{name}");
    }
}

#[test]
fn the_interval_log_keeps_the_warm_up_apart() {
    let mut shape = users(1.0);
    shape.stages.insert(0, Stage { warmup: true, ..Stage::level("warmup", 1.0, Some(secs(5))) });
    let measured = Cell { stage: StageId(1), ..cell(LOAD) };
    let run = Fixture::new(shape).with(Requests { count: 5, ..requests() });
    let run = run.with(Requests { cell: measured, first: secs(5), ..requests() });
    let mut log = Vec::new();
    crate::output::interval_log(&run.report(), &mut log).unwrap();
    let log = String::from_utf8(log).unwrap();
    let tags = ["Tag=prod.warmup.e2e,", "Tag=prod.e2e,"];
    assert_eq!(tags.map(|tag| log.matches(tag).count()), [5, 20]);
}
