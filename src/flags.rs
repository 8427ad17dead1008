//! Flags that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use profile::{Loaded, Quick};
use proto::ClusterKey;

const MAX_WORKERS: u32 = 10_000;
const MAX_LOCAL_WORKERS: u32 = 256;

#[derive(Args)]
pub struct ProfileFlags {
    /// The profile. Without one, give at least --url
    pub profile: Option<PathBuf>,
    /// Override a profile key, such as load.rate=80; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    #[command(flatten)]
    pub quick: Quick,
    /// The seed of a profile that states none.
    #[arg(skip = draw_seed())]
    pub drawn_seed: u64,
}

impl ProfileFlags {
    pub fn load(&self) -> Result<Loaded> {
        Ok(match &self.profile {
            Some(path) => profile::load(
                path,
                &[self.quick.overrides()?, self.overrides.clone()].concat(),
                self.drawn_seed,
            )?,
            None => profile::quick(&self.quick, &self.overrides, self.drawn_seed)?,
        })
    }
}

/// Short enough to type, and exact in any JSON reader.
pub fn draw_seed() -> u64 {
    rand::random::<u32>().into()
}

/// How many workers, each count with its region if it names one.
#[derive(Clone)]
pub struct Expected(pub Vec<(Option<String>, u32)>);

pub fn expected(text: &str) -> Result<Expected> {
    let part = |part: &str| {
        let (region, count) = part
            .split_once('=')
            .map_or((None, part), |(region, count)| (Some(region.trim()), count));
        let count = count.trim().parse().ok().filter(|count| (1..=MAX_WORKERS).contains(count))?;
        (region != Some("")).then(|| (region.map(str::to_owned), count))
    };
    let Some(parts) = text.split(',').map(part).collect::<Option<Vec<_>>>() else {
        bail!("give a number from 1 to {MAX_WORKERS}, or one for each region, as in eu=2,us=1");
    };
    let clashes = |(place, (region, _)): (usize, &(Option<String>, u32))| {
        parts[..place]
            .iter()
            .any(|(other, _)| other == region || other.is_none() || region.is_none())
    };
    if parts.iter().enumerate().any(clashes) {
        bail!("give one number, or name each region once, as in eu=2,us=1");
    }
    Ok(Expected(parts))
}

fn local(text: &str) -> Result<Expected> {
    let workers = expected(text)?;
    if workers.0.iter().map(|(_, count)| count).sum::<u32>() > MAX_LOCAL_WORKERS {
        bail!("a machine runs at most {MAX_LOCAL_WORKERS}, and one already uses every core");
    }
    Ok(workers)
}

#[derive(Args)]
pub struct WaitFlags {
    /// The cluster's key, from `keygen`
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    pub key: Option<PathBuf>,
    /// Give up if the workers have not all joined by then
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration, help_heading = "Cluster")]
    pub wait: Duration,
}

#[derive(Args)]
pub struct ClusterFlags {
    /// Worker processes to start on this machine, which share its cores; or by region, as in eu=1,us=1 [default: 1]
    #[arg(long, value_name = "N", value_parser = local, conflicts_with_all = ["listen", "key"], help_heading = "Cluster")]
    pub workers: Option<Expected>,
    /// Take remote workers on this address, such as 0.0.0.0:7070
    #[arg(long, value_name = "ADDR", requires_all = ["key", "expect"], help_heading = "Cluster")]
    pub listen: Option<String>,
    /// Remote workers to wait for: a number, or by region, as in eu=2,us=1
    #[arg(long, value_name = "N", value_parser = expected, requires = "listen", help_heading = "Cluster")]
    pub expect: Option<Expected>,
    #[command(flatten)]
    pub wait: WaitFlags,
}

impl ClusterFlags {
    pub fn expected_workers(&self) -> Vec<(Option<String>, u32)> {
        self.expect.clone().or(self.workers.clone()).map_or(vec![(None, 1)], |expected| expected.0)
    }
}

#[derive(Args)]
pub struct JoinFlags {
    /// The coordinator, as HOST:PORT
    #[arg(long, value_name = "ADDR")]
    pub join: String,
    /// The cluster's key, from `keygen`
    #[arg(long, value_name = "FILE")]
    pub key: PathBuf,
    /// Reach the coordinator through this HTTP or SOCKS5 proxy; with a password, use the variable
    #[arg(long, value_name = "URL", env = "TOKENSTORM_PROXY", hide_env_values = true)]
    proxy: Option<String>,
}

impl JoinFlags {
    pub fn address(&self) -> proto::Address {
        let proxy = self.proxy.clone().filter(|url| !url.is_empty());
        proto::Address { coordinator: self.join.clone(), proxy }
    }
}

pub fn read_key(path: &Path) -> Result<ClusterKey> {
    let unusable =
        |cause: &dyn std::fmt::Display| anyhow!("cannot use the key {}: {cause}", path.display());
    let pem = std::fs::read_to_string(path).map_err(|error| unusable(&error))?;
    ClusterKey::from_pem(&pem).map_err(|error| unusable(&error))
}
