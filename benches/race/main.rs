//! Times tokenstorm, and races it against vllm-bench, on servers that know what they served.
//!
//! It needs Linux, two cores, `cc`, `taskset` and, for one case, nginx. All its load goes to loopback.

mod cases;
mod clients;
mod figures;
mod json;
mod process;
mod servers;
mod simulated_worker;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tempfile::TempDir;

use self::cases::Case;

const NOTES: &str = "\
CPU and memory are whole-process. Ours are the sums over the coordinator and its workers, with the
journal and every report written. An error is the distance from the server's own figure.";

#[derive(Parser)]
#[command(name = "race", bin_name = "cargo bench --bench race --")]
pub struct Options {
    /// What to measure [default: all but soak]
    cases: Vec<Case>,
    /// Print the median of this many runs
    #[arg(long, value_name = "N", default_value = "3")]
    runs: NonZeroUsize,
    /// Time this build of tokenstorm
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_tokenstorm"))]
    binary: PathBuf,
    /// A vllm-bench binary to race against
    #[arg(long, value_name = "PATH", env = "VLLM_BENCH")]
    peer: Option<PathBuf>,
    /// The peer's tokenizer: a tokenizer.json, or the name of one that it has built in
    #[arg(long, value_name = "PATH", env = "VLLM_BENCH_TOKENIZER", default_value = "gpt2")]
    peer_tokenizer: PathBuf,
    /// The nginx that ends TLS in the `nginx` case
    #[arg(long, value_name = "PATH", default_value = "nginx")]
    nginx: PathBuf,
    /// The core for whatever is measured
    #[arg(long, value_name = "N", default_value = "1")]
    client_core: u32,
    /// The core for the server, and for the benchmark itself
    #[arg(long, value_name = "N", default_value = "0")]
    server_core: u32,
    /// Streams of each simulated worker in `fleet`
    #[arg(long, value_name = "N", default_value = "100")]
    fleet_streams: u64,
    /// Recorded sessions for `agents` [default: generated ones]
    #[arg(long, value_name = "PATH")]
    sessions: Option<PathBuf>,
    /// Recorded sessions for `corpus` [default: generated ones]
    #[arg(long, value_name = "PATH")]
    corpus: Option<PathBuf>,
    /// Cargo passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

pub struct Bench {
    options: Options,
    scratch: TempDir,
}

impl Bench {
    /// One of the C programs, once it is compiled.
    fn program(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// An empty directory that goes when it is dropped.
    fn new_dir(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(&self.scratch)?)
    }
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

fn main() -> Result<ExitCode> {
    let mut options = Options::parse();
    if options.cases.is_empty() {
        options.cases = Case::value_variants().to_vec();
        options.cases.retain(|case| *case != Case::Soak);
    }
    // Not under /tmp, which may be in memory: the journal has to wait on a real disk.
    let bench = Bench { options, scratch: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))? };
    let options = &bench.options;
    worker::raise_open_files_limit();
    servers::compile_programs(&bench)?;
    process::pin_self(options.server_core)?;

    println!(
        "Client on core {}, server on core {}, median of {}.\n",
        options.client_core, options.server_core, options.runs
    );
    figures::print_heading();
    let mut exit = ExitCode::SUCCESS;
    for &case in &options.cases {
        println!("\n{}", case.title());
        match (0..options.runs.get()).map(|_| case.measure(&bench)).collect::<Result<Vec<_>>>() {
            Ok(runs) => figures::medians(&runs).iter().for_each(|figure| println!("{figure}")),
            Err(error) => {
                println!("  FAILED: {error:#}");
                exit = ExitCode::FAILURE;
            }
        }
    }
    println!("\n{NOTES}");
    if let Some(micros) = clients::peer_prompt_us(&bench, &cases::SHORT)? {
        println!(
            "The peer's figures include its prompt generation: {micros:.0} µs of CPU a request here.\n\
             It opens all its streams at once; tokenstorm, by default, opens 2,000 a second."
        );
    }
    Ok(exit)
}
