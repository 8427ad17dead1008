//! What the page, `summary.md` and the terminal show.

use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::studies::sweep;
use super::*;
use crate::Table;

/// The data of each chart whose title starts so.
pub fn charts(page: &str, title: &str) -> Vec<Value> {
    let scripts = page.split(r#"<script type="application/json">"#).skip(1);
    let charts = scripts.map(|it| serde_json::from_str(it.split("</").next().unwrap()).unwrap());
    charts.filter(|it: &Value| it["title"].as_str().unwrap().starts_with(title)).collect()
}

fn of_series(chart: &Value, field: &str) -> Value {
    chart["series"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

#[test]
fn the_page_and_the_markdown_begin_with_what_was_tested() {
    let mut run = Fixture::new(users(4.0)).with_slo().with(requests());
    run.plan().endpoints[0].default_target.model = "llama-70b".into();
    run.plan().labels.insert("gpu".into(), "h100".into());
    let report = run.report();
    let (page, markdown) = (report.html(), report.markdown());
    let title = "llama-70b (gpu=h100): 4 users for 20.00 s";
    assert_says(&page, &format!("<title>PASS: {title}</title>"));
    assert!(markdown.starts_with(&format!("## PASS: {title}\n")), "{markdown}");
    for top in [page.split("</header>").next(), markdown.split("###").next()] {
        assert_says(top.unwrap(), "on average 400 in and 101 out");
        assert_says(top.unwrap(), "ttft.p95 ≤ 200.0 ms");
    }
}

#[test]
fn a_sweeps_charts_show_the_limit_the_misses_and_each_steps_name() {
    let page = sweep(&[(1, 20, 100), (2, 40, 100), (4, 40, 300)]).report().html();
    let ttft = &charts(&page, "Time to first token, p95")[0];
    assert_eq!(ttft["y_limits"], json!([[200.0, "SLO: p95 within 200 ms"]]));
    let points = ttft["series"][0]["points"].as_array().unwrap();
    assert_eq!(Vec::from_iter(points.iter().map(|it| &it["outcome"])), ["met", "met", "missed"]);
    assert_says(points[2]["notes"][0].as_str().unwrap(), "ttft.p95 is 300");

    let [by_level, by_time] = &charts(&page, "Output tokens a second")[..] else { panic!() };
    assert_eq!(by_level["marks"], json!([[2.0, "knee"]]));
    assert_says(by_level["caption"].as_str().unwrap(), "stops growing");
    let names = by_time["shaded"].as_array().unwrap().iter().map(|it| &it[2]);
    assert_eq!(Vec::from_iter(names), ["1 user", "2 users", "4 users"]);
}

#[test]
fn an_endpoint_has_one_colour_on_every_chart() {
    let run = Fixture::new(users(1.0)).with_lanes(&["a", "b"], &["eu"]).with(requests());
    let page = run.with(Requests { cell: in_lane(LOAD, 1, 0), ..requests() }).report().html();
    let mut seen = 0;
    for series in charts(&page, "").iter().flat_map(|it| it["series"].as_array().unwrap()) {
        let endpoint = series["name"].as_str().unwrap().split(':').next().unwrap();
        if ["a", "b"].contains(&endpoint) {
            assert_eq!(series["color"], json!({ "of": endpoint }), "{}", series["name"]);
            seen += 1;
        }
    }
    assert!(seen > 20, "{seen}");
}

#[test]
fn a_chart_of_many_steps_shows_the_lightest_the_capacity_and_the_heaviest() {
    let steps = Vec::from_iter((1..=14).map(|it| (it, 20 * it, if it <= 5 { 100 } else { 300 })));
    let chart = &charts(&sweep(&steps).report().html(), "Whole reply, by percentile")[0];
    let hidden = Vec::from_iter((1..=14).map(|users| ![1, 5, 14].contains(&users)));
    assert_eq!(of_series(chart, "is_hidden"), json!(hidden));
}

#[test]
fn hardware_that_is_priced_by_the_hour_is_not_called_spent() {
    let mut run = Fixture::new(users(1.0)).with(requests());
    run.plan().endpoints[0].default_target.price = Some(Price::PerHour(Money::from_usd(36.0)));
    run.log().time_cost = Money::from_usd(0.2);
    let text = run.report().markdown();
    assert_says(&text, "0.200 of the hardware's time, at its hourly price");
    assert!(!text.to_lowercase().contains("spent"), "{text}");
}

#[test]
fn a_wide_table_keeps_every_number_whole_and_aligned_in_80_columns() {
    let headings = Vec::from_iter((0..12).map(|it| format!("figure {it}")));
    let mut table = Table::new("", &[vec!["<name".into()], headings, vec!["<why".into()]].concat());
    for (name, first) in [("模型模型", 100), ("model", 200)] {
        let numbers = (first..first + 12).map(|it| format!("{it}.5 ms"));
        table.add([name.into()].into_iter().chain(numbers).chain(["because ".repeat(20)]));
    }
    let text = table.text();
    assert!(text.lines().all(|line| line.width() <= 80), "{text}");
    (100..112).chain(200..212).for_each(|it| assert_says(&text, &format!(" {it}.5 ms")));
    assert_eq!(text.matches("because").count(), 40);
    let column_of = |number| text.lines().find_map(|it| Some(it[..it.find(number)?].width()));
    assert_eq!(column_of("103.5"), column_of("203.5"));
}

#[test]
fn a_number_is_not_parted_from_its_unit() {
    for columns in 14..30 {
        let lines = crate::text::wrap("it took 1,250 ms, at 40.5 tokens/s (3 s)", columns);
        assert!(!lines.iter().any(|it| it.ends_with(|it: char| it.is_ascii_digit())), "{lines:?}");
    }
}

/// Each step is its users, its requests in 20 s, its TTFT and its E2E in ms.
fn slowing_sweep(steps: &[(u64, u64, u64, u64)]) -> Fixture {
    let mut run = sweep(&[]);
    for (index, &(level, count, ttft, e2e)) in (0..).zip(steps) {
        let (level, first) = (level as f64, secs(30 * index));
        let cell = cell(run.add_step(Purpose::Load { level: Some(level) }, users(level), first));
        let (gap, ttft, e2e) = (Micros(secs(20).0 / count), ms(ttft), ms(e2e));
        run = run.with(Requests { cell, first, count, gap, ttft, e2e, ..requests() });
    }
    run
}

/// The speed of each point of a series.
fn speeds(chart: &Value, name: &str) -> Vec<f64> {
    let series = chart["series"].as_array().unwrap().iter().find(|it| it["name"] == name);
    let points = series.map_or(&[][..], |it| it["points"].as_array().unwrap());
    points.iter().map(|it| it[0].as_f64().or(it["x"].as_f64()).unwrap().round()).collect()
}

/// Speeds of 200, 100, 50 and 40 tokens a second. The last step misses the SLO.
const SLOWING: [(u64, u64, u64, u64); 4] =
    [(1, 40, 100, 600), (4, 80, 100, 1100), (16, 160, 100, 2100), (32, 240, 300, 2800)];

#[test]
fn the_front_is_per_gpu_with_costs_and_leaves_out_a_miss() {
    let mut run = slowing_sweep(&SLOWING);
    run.plan().endpoints[0].gpus = Some(4);
    run.plan().endpoints[0].default_target.price = Some(Price::PerHour(Money::from_usd(3.6)));
    let chart = &charts(&run.report().html(), "Throughput per GPU against")[0];
    assert_eq!(speeds(chart, "each load"), [200.0, 100.0, 50.0, 40.0]);
    assert_eq!(speeds(chart, "Pareto front"), [50.0, 100.0, 200.0]);
    assert_eq!(speeds(chart, "SLO met"), [49.0, 50.0, 100.0, 200.0, 203.0]);
    let points = &chart["series"][0]["points"];
    // Four requests of 101 tokens a second, on four GPUs that cost a tenth of a cent a second.
    assert!((points[1]["y"].as_f64().unwrap() - 101.0).abs() < 1.0, "{points}");
    assert_says(points[1]["label"].as_str().unwrap(), "4 users · $2.4");
    assert_eq!(points[3]["outcome"], "missed");
}

#[test]
fn without_an_slo_the_front_still_leaves_out_failures_overload_and_buffering() {
    let front = |change: &dyn Fn(Fixture) -> Fixture| {
        let mut run = slowing_sweep(&SLOWING);
        run.plan().requests[0].slo = Default::default();
        let page = change(run).report().html();
        let chart = charts(&page, "Throughput against").remove(0);
        (speeds(&chart, "Pareto front"), chart["caption"].as_str().unwrap().to_owned())
    };
    let (whole, caption) = front(&|run| run);
    assert_eq!(whole, [40.0, 50.0, 100.0, 200.0]);
    assert_says(&caption, "whole endpoint's: set `gpus`");

    let last = cell(StepId(5));
    let failing = |run: Fixture| {
        run.with(Requests { cell: last, first: secs(95), ..failures(20, ErrorKind::Timeout, "") })
    };
    assert_eq!(front(&failing).0, [50.0, 100.0, 200.0]);
    let (drawn, caption) = front(&|mut run| {
        run.tally(last).add(Count::Buffered, 240);
        run.tally(last).latencies[Metric::TpotAtMost].record_many(ms(25), 240);
        run
    });
    assert_eq!(drawn, [50.0, 100.0, 200.0]);
    assert_says(&caption, "hid the speed: 32 users");

    // Twice the users get 2% more, by waiting.
    let mut run = slowing_sweep(&[SLOWING[1], SLOWING[2], (32, 163, 1900, 3910)]);
    run.plan().requests[0].slo = Default::default();
    let chart = &charts(&run.report().html(), "Throughput against")[0];
    assert_eq!(speeds(chart, "Pareto front").len(), 2);
    assert_says(&chart["series"][0]["points"][2].to_string(), "past the knee");
}
