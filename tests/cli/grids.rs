//! Each cell of a grid is sent as its own profile says, and paid for at its own price.

use crate::harness::*;

const FOUR_REQUESTS: &str = "[load]\nconcurrency = 1\nrequests = 4";

fn start(home: &Home, flags: &str) -> Process {
    home.spawn(&format!("sweep profile.toml --out out {flags}"))
}

#[test]
fn every_cell_sends_its_own_lengths_through_a_cluster() {
    let (sim, cluster) = (Sim::start(""), Cluster::new());
    cluster.home.write("profile.toml", &sim.profile(FOUR_REQUESTS));
    let grid = "--concurrencies 1,2 --lengths 64,0.25k --output-lengths 3,6";
    let flags = format!("{grid} --listen {} --key key --expect 2", cluster.address());
    let (running, _workers) =
        (start(&cluster.home, &flags), ["a", "b"].map(|it| cluster.worker(it)));
    let report = running.report();
    report.agrees_with(&sim).says("input / output");
    let steps = report.at("study.steps").as_array().unwrap();
    assert_eq!(steps.len(), 8);
    for step in steps {
        let tokens = &step["by_endpoint"].as_object().unwrap().values().next().unwrap()["tokens"];
        let asked = |key: &str| step["at"][key].as_f64().unwrap() * 4.0;
        assert_eq!(tokens["output"].as_f64(), Some(asked("output_tokens")));
        assert_within(tokens["input"].as_f64().unwrap() / asked("input_tokens"), 0.9..1.3);
    }
    let rows = report.file("grid.csv");
    assert!(rows.starts_with("input_tokens,output_tokens,concurrency,endpoint,status"), "{rows}");
    assert!(rows.lines().nth(8).unwrap().starts_with("256,6,2,"), "{rows}");
}

#[test]
fn a_varied_model_is_paid_for_at_its_own_price_or_refused() {
    let (mock, home) = (Mock::start(|_, _| chat_stream("hello")), Home::new());
    let rest =
        format!("price = {{ input = 1, output = 1 }}\n{FOUR_REQUESTS}\n[budget]\nmax_spend = 5");
    home.write("profile.toml", &profile(&mock.url, &rest));
    start(&home, "--vary endpoint.model=small,large").exits(2).says("price is for");
    assert!(mock.seen().is_empty());

    let prices = "endpoint.price={input=1,output=2},{input=10,output=20}";
    let report = start(&home, &format!("--vary endpoint.model=small,large;{prices}")).report();
    let costs = ["small", "large"].map(|model| {
        report.at("by_stage")[format!("concurrency=1, model={model}")]["cost_usd"].as_f64().unwrap()
    });
    // Four replies of 12 tokens in and 3 out.
    assert_eq!(costs.map(|usd| (usd * 1e6).round()), [72.0, 720.0]);
    let sent = |model: &str| {
        mock.seen()
            .iter()
            .filter(|it| it.body.to_string().contains(&format!("\"{model}\"")))
            .count()
    };
    let billed = (sent("small") * 18 + sent("large") * 180) as f64;
    assert_eq!((report.number("spend_usd") * 1e6).round(), billed);
}

#[test]
fn a_varied_secret_reaches_its_own_cell_and_no_output() {
    let secrets = ["zq7First", "zq7Second"];
    let mock = Mock::start(|request, number| {
        let echo = json!({"error": {"message": request.head}}).to_string();
        if number % 4 == 3 { http("500 Oops", "application/json", &echo) } else { chat_stream("a") }
    });
    let home = Home::new();
    home.write("profile.toml", &profile(&mock.url, FOUR_REQUESTS));
    let flags = format!("{COLD} --vary endpoint.headers.X-Api-Key={}", secrets.join(","));
    let report = start(&home, &flags).report();
    report.has(json!({"study.variants.1.at": {"headers.X-Api-Key": "#2"}}));
    let keys =
        mock.seen().into_iter().map(|it| secrets.iter().position(|key| it.head.contains(key)));
    assert_eq!(Vec::from_iter(keys), [[Some(0); 4], [Some(1); 4]].concat());
    let files = home.path("out").read_dir().unwrap().map(|it| std::fs::read(it.unwrap().path()));
    for bytes in files.map(Result::unwrap).chain([report.process.output().into()]) {
        assert!(!String::from_utf8_lossy(&bytes).contains("zq7"));
    }
}

#[test]
fn a_killed_grid_resumes_and_only_as_the_same_grid() {
    let (sim, home) = (Sim::start(""), Home::new());
    let gate = Gate::after(25, &sim);
    home.write("profile.toml", &gate.profile("[load]\nconcurrency = 1\nrequests = 10"));
    let grid = format!("{COLD} --concurrencies 1,2 --output-lengths");
    let mut running = start(&home, &format!("{grid} 2,4"));
    gate.wait_to_hold(1);
    running.stop_with(Signal::SIGTERM);
    gate.open();
    running.status();
    start(&home, &format!("{grid} 2,5 --resume")).exits(2).says("output_tokens=5");
    let report = start(&home, &format!("{grid} 2,4 --resume")).report();
    report.has(json!({"stop_reason": "completed", "overall.tokens.output": 120}));
}

#[test]
fn the_estimate_of_a_grid_is_the_sum_of_its_variants() {
    let home = Home::new();
    home.write(
        "profile.toml",
        &profile("http://127.0.0.1:9/v1", &format!("{PRICE}\n{FOUR_REQUESTS}")),
    );
    let total = |flags: &str| {
        let printed =
            home.spawn(&format!("estimate profile.toml --json --concurrencies 1,2 {flags}"));
        let estimate: Value = serde_json::from_str(&printed.exits(0).stdout()).unwrap();
        ["requests", "expected_cost_usd"].map(|key| estimate["total"][key].as_f64().unwrap())
    };
    let [short, long] = [100, 900].map(|n| total(&format!("--input-tokens {n}")));
    let grid = total("--lengths 100,900");
    assert_eq!(grid[0], short[0] + long[0]);
    assert_within(grid[1] - short[1] - long[1], -1e-9..1e-9);
}
