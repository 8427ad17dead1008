//! The command line: flags in, one call into a crate below, exit status out.

mod commands;
mod context;
mod credentials;
mod differences;
mod exit;
mod fingerprint;
mod flags;
mod key_command;
mod launch;
mod memory;
mod models;
mod runtime;
mod sweep_flags;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use self::commands::Cli;
use self::exit::Exit;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A bare level, as in `RUST_LOG=debug`, is for our own crates. A library has to be named.
fn log_filter() -> EnvFilter {
    let wanted =
        ["TOKENSTORM_LOG", "RUST_LOG"].into_iter().find_map(|name| std::env::var(name).ok());
    let wanted = wanted.unwrap_or("info".into());
    match wanted.parse::<LevelFilter>() {
        Ok(level) if level > LevelFilter::WARN => format!("warn,tokenstorm={level}").into(),
        _ => wanted.into(),
    }
}

/// A panic while a Parquet file is decoded is the file's fault, and comes before anything is sent.
fn blame_damaged_files() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let Some(path) = workload::parquet_being_decoded() else { return usual(panic) };
        let cause = panic.payload_as_str().unwrap_or_default();
        let path = path.display();
        terminal::complain(&anyhow::anyhow!("{path}: cannot be read: it is damaged ({cause})"));
        std::process::exit(Exit::BadInput as i32);
    }));
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // A closed terminal must not end a run, so a log line that cannot be written is dropped.
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
    logger.with_env_filter(log_filter()).with_target(false).with_ansi(false).init();
    blame_damaged_files();
    worker::raise_open_files_limit();

    let exit = cli.command.execute().unwrap_or_else(|error| {
        terminal::complain(&error);
        Exit::BadInput
    });
    ExitCode::from(exit as u8)
}
