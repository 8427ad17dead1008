//! What TLS, HTTP/2 and each API cost. The referee speaks none of them, so the simulator serves.

use anyhow::Result;

use crate::Bench;
use crate::clients::{Load, Measured, Ours, PROMPT_TOKENS};
use crate::figures::Figure;
use crate::servers::Server;

const PACED: Load = Load {
    streams: 500,
    requests: 500,
    prompt_tokens: PROMPT_TOKENS,
    tokens: 128,
    ttft_ms: 50,
    itl_ms: 20,
};

fn over_tls(bench: &Bench, http2: bool) -> Result<Measured> {
    let dir = bench.new_dir()?;
    let sim = Server::sim(bench, &PACED, Some(dir.path().join("ca.pem")))?;
    Ours::new(bench, &sim, &PACED).set(format!("endpoint.http2={http2}")).deliver(&sim, &PACED)
}

fn cpu(label: &str, run: &Measured) -> Figure {
    Figure::new(label, run.usage.cpu_us_per(PACED.all_tokens()))
}

pub fn tls(bench: &Bench) -> Result<Vec<Figure>> {
    let secure = over_tls(bench, false)?;
    let sim = Server::sim(bench, &PACED, None)?;
    let plain = Ours::new(bench, &sim, &PACED).deliver(&sim, &PACED)?;
    Ok(vec![
        cpu("CPU a token, handshakes included, µs", &secure),
        cpu("CPU a token without TLS, µs", &plain),
        Figure::new("peak memory, MB", secure.usage.peak_mb()),
    ])
}

pub fn http2(bench: &Bench) -> Result<Vec<Figure>> {
    let run = over_tls(bench, true)?;
    Ok(vec![
        cpu("CPU a token, µs", &run),
        Figure::new(
            "streams held back from the server",
            PACED.streams as f64 - run.peak_streams()?,
        )
        .at_most(0.0),
        // One of the server's connections asked for its truth.
        Figure::new("connections", run.truth.number("/connections")? - 1.0),
    ])
}

/// The simulator's own application format.
const APPLICATION: &str = r#"endpoint.custom={
    template = { question = "{{prompt}}", limit = "{{max_tokens}}" }, text_pointer = "/answer",
    done_pointer = "/done", error_pointer = "/error",
    input_tokens_pointer = "/usage/input", output_tokens_pointer = "/usage/output" }"#;

pub fn apis(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load {
        streams: 32,
        requests: 250,
        prompt_tokens: PROMPT_TOKENS,
        tokens: 1024,
        ttft_ms: 0,
        itl_ms: 0,
    };
    let cpu_us = |api: &str, path: &str| -> Result<f64> {
        let sim = Server::sim(bench, &load, None)?;
        let mut run = Ours::new(bench, &sim, &load)
            .set(format!("endpoint.api={api}"))
            .set(format!("endpoint.url={}{path}", sim.root));
        if api == "custom" {
            run = run.set(APPLICATION.replace('\n', ""));
        }
        Ok(run.deliver(&sim, &load)?.usage.cpu_us_per(load.all_tokens()))
    };
    let chat = cpu_us("openai-chat", "/v1")?;
    let mut figures = vec![Figure::new("openai-chat, µs", chat)];
    for (api, path) in [
        ("openai-completions", "/v1"),
        ("openai-responses", "/v1"),
        ("azure-openai", ""),
        ("anthropic", ""),
        ("gemini", ""),
        ("ollama", ""),
        ("custom", "/app/sse"),
    ] {
        let relative = cpu_us(api, path)? / chat;
        figures.push(Figure::new(format!("{api}, times that"), relative).at_most(1.5));
    }
    Ok(figures)
}
