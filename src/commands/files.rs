//! `init` and `keygen`. Neither overwrites a file.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;
use proto::ClusterKey;

use crate::terminal::say;

#[derive(Args)]
pub struct Init {
    /// The file to write
    #[arg(default_value = "tokenstorm.toml")]
    file: PathBuf,
}

#[derive(Args)]
pub struct Keygen {
    /// The file to write
    file: PathBuf,
}

fn write_new(path: &Path, text: &str, mode: u32) -> Result<()> {
    let file = std::fs::File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}

impl Init {
    pub fn execute(self) -> Result<()> {
        write_new(&self.file, profile::STARTER, 0o666)?;
        say(format_args!(
            "Wrote {0}. Put your endpoint in it, then: tokenstorm run {0}",
            self.file.display()
        ));
        Ok(())
    }
}

impl Keygen {
    pub fn execute(self) -> Result<()> {
        write_new(&self.file, &ClusterKey::generate()?.to_pem(), 0o600)?;
        let file = self.file.display();
        say(format_args!(
            "Wrote {file}. Copy it to each machine, and keep it secret: whoever has it gets your API keys."
        ));
        Ok(())
    }
}
