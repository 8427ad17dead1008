//! `demo`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use common::RunSpec;

use super::run;
use crate::exit::Exit;
use crate::flags::{WaitFlags, draw_seed};
use crate::terminal::say;

const PROFILE: &str = include_str!("demo.toml");

#[derive(Args)]
pub struct Demo {
    /// The directory for the journal and the reports [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Override a key of the demo's profile, such as load.rate=200; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Demo {
    pub fn execute(self) -> Result<Exit> {
        let ms = Duration::from_millis;
        let near = sim::Settings {
            ttft: ms(30),
            itl: ms(3),
            itl_growth: ms(1) / 5,
            jitter: 0.3,
            ..sim::Settings::on_free_port()
        };
        let far = sim::Settings { network_delay: ms(80), ..near.clone() };
        let endpoints =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (near, far) =
            (endpoints.block_on(sim::start(near))?, endpoints.block_on(sim::start(far))?);

        say(
            "A simulated endpoint, with one worker beside it (us) and one 80 ms away (eu). No money is spent.\n",
        );
        let urls = [
            format!("endpoint.url={}", near.url()),
            format!("endpoint.region.eu.url={}", far.url()),
        ];
        let loaded = profile::parse(
            PROFILE,
            "the demo's profile",
            Path::new(""),
            &[&urls[..], &self.overrides].concat(),
            draw_seed(),
        )?;
        let expected_workers = ["eu", "us"].map(|region| (Some(region.into()), 1)).into();
        let wait = WaitFlags { key: None, wait: Duration::from_secs(60) };
        run::start(RunSpec { expected_workers, ..RunSpec::default() }, loaded, self.out, &wait)
    }
}
