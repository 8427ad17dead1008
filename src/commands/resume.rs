//! `resume`, `--resume` and `--resume-if-exists`: a stored run goes on as it began, or not at all.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use common::{Micros, Money, RunSpec, Secrets, StopReason};
use coordinator::RunClock;
use coordinator::machine::Machine;
use journal::{Journal, RunState};

use super::estimate::open_workload;
use crate::credentials::{Credentials, refuse_commands};
use crate::differences;
use crate::exit::Exit;
use crate::flags::WaitFlags;
use crate::launch::{self, Launch, WorkerPort};
use crate::runtime::coordinate;
use crate::terminal::{print, say};

pub const RESOLVED_PROFILE: &str = "resolved.toml";
const MAX_DIFFERENCES_SHOWN: usize = 12;
const TIME_TO_LEAVE_RESULTS: Micros = Micros::from_secs(5);

#[derive(Args)]
pub struct Resume {
    /// The run's directory
    dir: PathBuf,
    /// Change the run's spend cap to this
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_spend: Option<Money>,
    /// Take remote workers here [default: where the run did before]
    #[arg(long, value_name = "ADDR", help_heading = "Cluster")]
    listen: Option<String>,
    /// Run the api_key_command that the run was started with
    #[arg(long)]
    allow_commands: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

fn dollars(text: &str) -> Result<Money> {
    let usd = text.trim_start_matches('$').parse().ok().filter(|usd: &f64| *usd > 0.0);
    usd.map(Money::from_usd)
        .filter(|amount| *amount <= Money::MAX_CAP)
        .ok_or_else(|| anyhow!("give dollars, up to {}", Money::MAX_CAP))
}

pub fn time_of_day() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

impl Resume {
    pub fn execute(self) -> Result<Exit> {
        let mut run = StoredRun::open(&self.dir)?;
        match (self.max_spend, run.cap()) {
            (Some(_), None) => bail!("this run has no cap to change"),
            (Some(new), Some(old))
                if new < old && run.stopped_by() == Some(StopReason::SpendCap) =>
            {
                bail!("this run has reached its cap of {old}, so --max-spend can only raise it")
            }
            _ => {}
        }
        if self.listen.is_some() {
            ensure!(
                run.spec().listen.is_some(),
                "this run has local workers, so it takes no --listen"
            );
            run.state.spec.listen = self.listen;
        }
        run.undo_stop_if(run.can_go_on(self.max_spend));
        if run.is_over() {
            return run.report_again();
        }
        refuse_differences(&self.dir, differences::in_files(run.spec())?)?;
        if !self.allow_commands {
            refuse_commands(&run.spec().plan)?;
        }
        let needs_new_key =
            matches!(run.stopped_by(), Some(StopReason::KeyRejected | StopReason::Quota));
        let credentials = Credentials::recover(run.spec(), needs_new_key)?;
        run.launch(credentials, self.max_spend, &self.wait)
    }
}

/// Who asks for a run to go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Initiator {
    User,
    /// It may not undo a stop that a user or a stop rule made, nor raise the cap.
    Supervisor,
}

/// A run whose directory this process has locked.
pub struct StoredRun {
    dir: PathBuf,
    journal: Journal,
    state: RunState,
}

impl StoredRun {
    pub fn open(dir: &Path) -> Result<Self> {
        let (journal, state) = Journal::reopen(dir)?;
        Ok(Self { dir: dir.into(), journal, state })
    }

    pub fn spec(&self) -> &RunSpec {
        &self.state.spec
    }

    fn cap(&self) -> Option<Money> {
        self.state.log.cap.or(self.spec().plan.max_spend)
    }

    fn stopped_by(&self) -> Option<StopReason> {
        self.state.log.stop.as_ref().map(|stop| stop.reason)
    }

    /// Whether a user can have it send more.
    fn can_go_on(&self, new_cap: Option<Money>) -> bool {
        use StopReason::*;
        match self.stopped_by() {
            None | Some(Interrupted | NoWorkers | Quota | KeyRejected | ErrorRate) => true,
            Some(SpendCap) => new_cap > self.cap(),
            Some(_) => false,
        }
    }

    /// The coordinator undoes the stop of a run that is marked as suspended.
    fn undo_stop_if(&mut self, goes_on: bool) {
        self.state.log.suspended = goes_on;
    }

    /// A run that died while it drained is not over yet: it still has to finish the drain.
    fn is_over(&self) -> bool {
        self.state.log.ended && !self.state.log.suspended
    }

    /// Carries the run on if `given`, which a whole command has described, is the same run.
    pub fn resume_as(
        mut self,
        given: RunSpec,
        resolved_toml: &str,
        inline_secrets: Secrets,
        initiator: Initiator,
        wait: &WaitFlags,
    ) -> Result<Exit> {
        let cap = given.plan.max_spend;
        let stored_toml = fs::read_to_string(self.dir.join(RESOLVED_PROFILE)).unwrap_or_default();
        let mut found =
            differences::in_settings(self.spec(), &given, [&stored_toml, resolved_toml]);
        found.extend(self.difference_in_cap(cap, initiator));
        found.extend(differences::in_files(self.spec())?);
        refuse_differences(&self.dir, found)?;

        if initiator == Initiator::User {
            self.undo_stop_if(self.can_go_on(cap));
        }
        if self.is_over() {
            return self.report_again();
        }
        let credentials = Credentials::read(&given.plan, inline_secrets, given.profile_path)?;
        self.state.spec.listen = given.listen;
        self.state.spec.expected_workers = given.expected_workers;
        self.launch(credentials, cap, wait)
    }

    fn difference_in_cap(&self, given: Option<Money>, initiator: Initiator) -> Option<String> {
        match (self.cap(), given) {
            (Some(old), Some(new)) if new > old && initiator == Initiator::Supervisor => {
                Some(format!(
                    "max_spend was {old}, and is now {new}; raise it with `resume --max-spend`"
                ))
            }
            (Some(old), None) => Some(format!("max_spend was {old}, and is now unlimited")),
            (None, Some(new)) => Some(format!("max_spend was unlimited, and is now {new}")),
            _ => None,
        }
    }

    /// An old pass says nothing of the endpoint today, so it never gives a status of 0.
    fn report_again(self) -> Result<Exit> {
        let since_epoch = Duration::from(self.spec().started + self.state.log.now);
        let date = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_epoch);
        let advice = match self.stopped_by() {
            Some(StopReason::SpendCap) => {
                "To carry it on, raise its cap with `resume --max-spend`."
            }
            _ if self.can_go_on(None) => "To carry it on, use `resume`.",
            _ => "There is nothing to carry on. For a new result, run into another directory.",
        };
        let notice = format!("This run ended at {date}, and nothing was sent now.\n{advice}");
        self.journal.close()?;
        print(format_args!("{notice}\nIts old report follows."));
        Ok(match launch::publish(&self.dir)? {
            Exit::Done => Exit::NoVerdict,
            other => other,
        })
    }

    fn launch(
        mut self,
        credentials: Credentials,
        cap: Option<Money>,
        wait: &WaitFlags,
    ) -> Result<Exit> {
        let cap = cap.filter(|cap| Some(*cap) != self.cap());
        self.check_workers_hold_less_than(cap)?;
        self.follow_collectors()?;
        let Self { dir, journal, state } = self;
        let workload = open_workload(&mut state.spec.plan.clone())?;
        say(format_args!(
            "Carrying on run {} with the profile that it began with.",
            state.spec.name()
        ));
        let patience = state.spec.plan.load.timeouts.total + TIME_TO_LEAVE_RESULTS;
        let last_results = launch::local_workers::last_results(&dir, patience.into())?;
        coordinate(async {
            let spec = &state.spec;
            let port = WorkerPort::open(spec.listen.as_deref(), wait.key.as_deref()).await?;
            let telemetry =
                telemetry::Telemetry::start(spec, credentials.values(), &state.cells).await?;
            // Run time never goes back, even if the time of day has.
            let clock = RunClock::starting_at(
                (time_of_day() - spec.started).max(state.log.now + Micros(1)),
            );
            let machine =
                Machine::resume(state, workload, clock.now(), wait.wait.into(), cap, last_results);
            Launch { dir, machine, journal, clock, port, credentials, telemetry }.run().await
        })
    }

    /// Remote workers outlive a crash, with the plan and the money that they were given.
    fn may_have_live_workers(&self) -> bool {
        self.spec().listen.is_some() && !self.state.log.ended
    }

    fn check_workers_hold_less_than(&self, cap: Option<Money>) -> Result<()> {
        let accounts = self.state.members.iter().map(|member| member.account.committed());
        let committed = accounts.sum::<Money>() + self.state.log.time_cost;
        match cap {
            Some(cap) if cap < committed && self.may_have_live_workers() => bail!(
                "a cap of {cap} cannot be kept: the workers have spent or still hold {committed}. \
                 Give at least that"
            ),
            _ => Ok(()),
        }
    }

    /// The `OTEL_*` variables are read again, and may name other collectors or none.
    fn follow_collectors(&mut self) -> Result<()> {
        let settings = &self.spec().plan.telemetry;
        let collectors = telemetry::collectors(settings)?;
        let tracing = telemetry::wants_traces(settings);
        for (signal, was) in &self.spec().collectors {
            match collectors.get(signal) {
                Some(is) if is != was && !settings.credentials.is_empty() => bail!(
                    "the profile's telemetry headers were given for {was}, and the OTEL_* variables \
                     now name {is}; set them as they were"
                ),
                Some(_) => {}
                None => say(format_args!("warning: the run's {signal} no longer go to {was}")),
            }
        }
        if settings.tracing && !tracing {
            let problem = "this run was traced, and no collector for traces is named now; set \
                OTEL_EXPORTER_OTLP_ENDPOINT and the other OTEL_* variables as they were";
            ensure!(!self.may_have_live_workers(), "{problem}, as its workers still trace");
            say(format_args!("warning: {problem}, or the rest of it has no traces"));
        }
        let sample_ratio = telemetry::sample_ratio(settings)?;
        self.state.spec.plan.set_tracing(tracing, sample_ratio);
        Ok(())
    }
}

fn refuse_differences(dir: &Path, mut differences: Vec<String>) -> Result<()> {
    if let more @ 1.. = differences.len().saturating_sub(MAX_DIFFERENCES_SHOWN) {
        differences.splice(MAX_DIFFERENCES_SHOWN.., [format!("and {more} more")]);
    }
    ensure!(
        differences.is_empty(),
        "the run in {} began with other settings or files, so nothing was sent:\n  {}\n\
         Put them back to carry it on, or start a new run in another directory.",
        dir.display(),
        differences.join("\n  ")
    );
    Ok(())
}
