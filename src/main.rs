//! The command line: flags in, one call into a crate below, exit status out.

mod commands;
mod credentials;
mod differences;
mod exit;
mod fingerprint;
mod flags;
mod key_command;
mod launch;
mod models;
mod runtime;
mod sweep_flags;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::commands::Cli;
use self::exit::Exit;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let filter = EnvFilter::try_from_env("TOKENSTORM_LOG")
        .or_else(|_| EnvFilter::try_from_default_env())
        .unwrap_or_else(|_| "warn,tokenstorm=info".into());
    // A closed terminal must not end a run, so a log line that cannot be written is dropped.
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
    logger.with_env_filter(filter).with_target(false).with_ansi(false).init();
    worker::raise_open_files_limit();

    let exit = cli.command.execute().unwrap_or_else(|error| {
        terminal::complain(&error);
        Exit::BadInput
    });
    ExitCode::from(exit as u8)
}
