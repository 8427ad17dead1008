//! `status` and `stop`.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use proto::{StatusReply, StatusRequest, StopRequest};

use crate::flags::{JoinFlags, read_key};
use crate::launch::display::{self, Screen};
use crate::terminal::{print, say};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    cluster: JoinFlags,
    /// Keep showing it until the run ends
    #[arg(long)]
    watch: bool,
    /// Print JSON; with --watch, a line each second
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Stop {
    #[command(flatten)]
    cluster: JoinFlags,
    /// Cancel the requests in flight instead of draining them
    #[arg(long)]
    now: bool,
}

fn decode(reply: &StatusReply) -> Result<common::Status> {
    Ok(serde_json::from_str(&reply.status_json)?)
}

impl Status {
    pub async fn execute(self) -> Result<()> {
        let mut client =
            proto::dial(&self.cluster.address(), &read_key(&self.cluster.key)?).await?;
        let first = client
            .status(StatusRequest {})
            .await
            .map_err(|status| anyhow!("{}", status.message()))?;
        let mut status = decode(first.get_ref())?;
        if !self.watch {
            print(if self.json {
                serde_json::to_string_pretty(&status)?
            } else {
                display::describe(&status)
            });
            return Ok(());
        }
        let mut screen = (!self.json).then(Screen::open);
        while !status.ended {
            match &mut screen {
                Some(screen) => screen.show(&status),
                None => print(serde_json::to_string(&status)?),
            }
            if tokio::time::timeout(Duration::from_secs(1), tokio::signal::ctrl_c()).await.is_ok() {
                return Ok(());
            }
            let Ok(reply) = client.status(StatusRequest {}).await else { break };
            status = decode(reply.get_ref())?;
        }
        drop(screen);
        say("The coordinator has gone: the run has ended, or is waiting to be resumed.");
        Ok(())
    }
}

impl Stop {
    pub async fn execute(self) -> Result<()> {
        let mut client =
            proto::dial(&self.cluster.address(), &read_key(&self.cluster.key)?).await?;
        let reply = client
            .stop(StopRequest { at_once: self.now })
            .await
            .map_err(|status| anyhow!("{}", status.message()))?;
        say(format_args!(
            "Run {} is stopping. Its coordinator writes the report.",
            decode(reply.get_ref())?.run
        ));
        Ok(())
    }
}
