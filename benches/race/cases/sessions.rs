//! Recorded agent sessions: long prompts that grow call by call, from large files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::speed::SHORT;
use crate::Bench;
use crate::clients::{Ended, Load, Ours};
use crate::figures::Figure;
use crate::servers::Server;

const LOAD: Load = Load { streams: 16, ..SHORT };
const PROBES: u64 = 2;
const BLOCK_TOKENS: u64 = 64;
const MAX_START: Duration = Duration::from_secs(120);

pub fn agents(bench: &Bench) -> Result<Vec<Figure>> {
    let folder = bench.new_dir()?;
    let (path, recorded) = match &bench.options.sessions {
        Some(path) => (&**path, None),
        None => (folder.path(), Some(write_sessions(folder.path(), 40)?)),
    };
    let (start, Ended { usage, summary }) = play(bench, path, "unset")?;
    let calls = summary.count("/overall/requests/succeeded")?;
    ensure!(recorded.is_none_or(|it| it == calls), "{calls} calls of {recorded:?} were played");
    Ok(vec![
        Figure::new("calls", calls as f64),
        Figure::new("prompt tokens, millions", summary.number("/overall/tokens/input")? / 1e6),
        Figure::new("time to the first call, s", start.as_secs_f64()).at_most(1.0),
        Figure::new("CPU in all, s", usage.cpu.as_secs_f64()).at_most(3.0),
        Figure::new("peak memory, MB", usage.peak_mb()).at_most(200.0),
    ])
}

pub fn corpus(bench: &Bench) -> Result<Vec<Figure>> {
    let folder = bench.new_dir()?;
    if bench.options.corpus.is_none() {
        write_sessions(folder.path(), 1200)?;
    }
    let path = bench.options.corpus.as_deref().unwrap_or(folder.path());
    let (start, Ended { usage, .. }) = play(bench, path, "3000")?;
    Ok(vec![
        Figure::new("time to the first call, s", start.as_secs_f64()).at_most(10.0),
        Figure::new("the coordinator's peak memory, MB", usage.own_peak_mb),
        Figure::new("peak memory, MB", usage.peak_mb()).at_most(200.0),
    ])
}

/// Also gives the time until the server saw the first request after the probes.
fn play(bench: &Bench, sessions: &Path, requests: &str) -> Result<(Duration, Ended)> {
    let referee = Server::referee(bench, &LOAD)?;
    let ours = Ours::new(bench, &referee, &LOAD)
        .with_probe()
        .flag(format!("--sessions={}", sessions.display()))
        .flag("--max-idle=0")
        .set("slo.baseline=false")
        .set("request.input_tokens=unset")
        .set(format!("load.requests={requests}"));
    let (started, running) = (Instant::now(), ours.start()?);
    while referee.truth()?.count("/started")? <= PROBES && started.elapsed() < MAX_START {
        std::thread::sleep(Duration::from_millis(5));
    }
    let (start, ended) = (started.elapsed(), running.finish()?);
    let [reported, probes] =
        ["/overall/requests/succeeded", "/unmeasured_requests"].map(|it| ended.summary.count(it));
    let (reported, probes, served) = (reported?, probes?, referee.truth()?.count("/completed")?);
    ensure!(
        probes == PROBES && served == reported + probes,
        "{reported} calls and {probes} probes were reported, and {served} served"
    );
    Ok((start, ended))
}

/// Weka files of 14 to 53 calls, whose prompts are 170,000 tokens on average. Gives their calls.
fn write_sessions(folder: &Path, count: u64) -> Result<u64> {
    let mut all_calls = 0;
    for session in 0..count {
        let mut file = BufWriter::new(File::create(folder.join(format!("{session:04}.json")))?);
        write!(file, r#"{{"id":"{session}","block_size":{BLOCK_TOKENS},"requests":["#)?;
        let calls = 14 + session * 7 % 40;
        for call in 0..calls {
            let (comma, t) = (if call == 0 { "" } else { "," }, call * 20);
            let (tokens, output) =
                (120_000 + session % 40 * 500 + call * 2200, 100 + call % 7 * 100);
            write!(
                file,
                r#"{comma}{{"t":{t},"api_time":8,"in":{tokens},"out":{output},"hash_ids":[0"#
            )?;
            (1..tokens / BLOCK_TOKENS).try_for_each(|id| write!(file, ",{id}"))?;
            write!(file, "]}}")?;
        }
        write!(file, "]}}")?;
        file.flush()?;
        all_calls += calls;
    }
    Ok(all_calls)
}
