//! Whether making large requests disturbs the timing of the streams beside them.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::speed::PACED;
use crate::Bench;
use crate::clients::{Ended, Load, Ours};
use crate::figures::Figure;
use crate::servers::Server;

const LOAD: Load = Load { streams: 300, requests: 900, tokens: 128, ..PACED };
const TURNS: u64 = 30;

pub fn large(bench: &Bench) -> Result<Vec<Figure>> {
    let folder = bench.new_dir()?;
    let tools = folder.path().join("tools.jsonl");
    fs::write(&tools, row_with_tools(100).to_string())?;
    let (turns, dataset) =
        (format!("request.turns={TURNS}"), format!("request.dataset={}", tools.display()));
    let chats = Load { requests: LOAD.streams * TURNS, prompt_tokens: 2000, tokens: 24, ..LOAD };
    let cases: [(&str, Load, &[&str]); 6] = [
        ("128 tokens", LOAD, &[]),
        ("128,000 tokens", Load { prompt_tokens: 128_000, ..LOAD }, &[]),
        ("30 turns of 2,000 tokens", chats, &[&turns]),
        (
            "tokens counted locally",
            Load { tokens: 512, requests: 600, ..LOAD },
            &["tokenizer=o200k_base", r#"endpoint.body='{"stream_options":null}'"#],
        ),
        ("100 tools", LOAD, &["request.input_tokens=unset", &dataset]),
        ("an image of 4,096 pixels", LOAD, &["request.images={count=1,width=4096,height=4096}"]),
    ];
    let mut figures = Vec::new();
    for (name, load, settings) in cases {
        let referee = Server::referee(bench, &load)?;
        let run = settings.iter().fold(Ours::new(bench, &referee, &load), |run, &it| run.set(it));
        let started = Instant::now();
        let Ended { usage, summary } = run.start()?.finish()?;
        let busy = 100.0 * usage.cpu.div_duration_f64(started.elapsed());
        // Tokens are not compared, as a tokenizer counts the referee's words in its own way.
        let (succeeded, truth) = (summary.count("/overall/requests/succeeded")?, referee.truth()?);
        ensure!(succeeded == load.requests, "{name}: {succeeded} of {} succeeded", load.requests);
        let error = (summary.number("/overall/itl_ms/p99")? - truth.number("/itl_ms/p99")?).abs();
        figures.push(Figure::new(format!("{name}: ITL error at p99, ms"), error).at_most(1.0));
        figures.push(Figure::new("  with the core this busy, %", busy));
    }
    Ok(figures)
}

fn row_with_tools(count: usize) -> Value {
    let parameter =
        |n| (format!("field_{n}"), json!({"type": "string", "description": "A value."}));
    let tool = |n| {
        let parameters =
            json!({"type": "object", "properties": Value::from_iter((0..12).map(parameter))});
        let function = json!({
            "name": format!("tool_{n}"), "description": "It looks a record up. ".repeat(10), "parameters": parameters,
        });
        json!({"type": "function", "function": function})
    };
    json!({"messages": [{"role": "user", "content": "Find it."}], "tools": Value::from_iter((0..count).map(tool))})
}
