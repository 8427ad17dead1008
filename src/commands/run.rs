//! `run`. Everything that can be checked is checked here, before anything is sent.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use common::plan::Plan;
use common::{Micros, RunId, RunSpec, Study};
use coordinator::RunClock;
use coordinator::machine::Machine;
use journal::Journal;
use profile::Loaded;

use super::estimate::{describe_grid, describe_length, estimate, open_workload};
use super::resume::{Initiator, RESOLVED_PROFILE, StoredRun, time_of_day};
use crate::credentials::{Credentials, refuse_commands};
use crate::exit::Exit;
use crate::flags::{ClusterFlags, ProfileFlags, WaitFlags};
use crate::launch::local_workers::DEFAULT_REGION;
use crate::launch::{Launch, WorkerPort};
use crate::runtime::coordinate;
use crate::terminal::say;
use crate::{context, fingerprint, memory, models};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub profile: ProfileFlags,
    /// The directory for the journal and the reports [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// If DIR holds this run, carry it on after a crash or SIGTERM; for supervisors
    #[arg(long, requires = "out")]
    resume_if_exists: bool,
    /// Carry on the run in DIR as `resume` does, with the keys that this command gives
    #[arg(long, requires = "out", conflicts_with = "resume_if_exists")]
    resume: bool,
    /// Run the profile's api_key_command. Read it first, if the profile is not your own
    #[arg(long)]
    allow_commands: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Run {
    pub fn execute(mut self, study: Option<Study>) -> Result<Exit> {
        models::choose(&mut self.profile)?;
        let loaded = self.profile.load()?;
        self.execute_loaded(loaded, study)
    }

    pub fn execute_loaded(self, mut loaded: Loaded, study: Option<Study>) -> Result<Exit> {
        if loaded.has_own_command && !self.allow_commands {
            refuse_commands(&loaded.plan)?;
        }
        let spec = RunSpec {
            study,
            listen: self.cluster.listen.clone(),
            expected_workers: self.cluster.expected_workers(),
            profile_path: self.profile.profile.map(std::path::absolute).transpose()?,
            ..RunSpec::default()
        };
        let (dir, initiator) = match &self.out {
            Some(dir) if self.resume => (dir, Initiator::User),
            Some(dir) if self.resume_if_exists && journal::exists(dir) => {
                (dir, Initiator::Supervisor)
            }
            _ => return start(spec, loaded, self.out, &self.cluster.wait),
        };
        let stored = StoredRun::open(dir)?;
        loaded.plan.change_variants(|plan| {
            if plan.seed == self.profile.drawn_seed {
                plan.seed = stored.spec().plan.get(plan.variant.id).map_or(0, |it| it.seed);
            }
        });
        let given = RunSpec { plan: loaded.plan, ..spec };
        stored.resume_as(
            given,
            &loaded.resolved_toml,
            loaded.inline_secrets,
            initiator,
            &self.cluster.wait,
        )
    }
}

/// Starts a new run. `spec` says where and how; the rest of it is filled in here.
pub fn start(
    spec: RunSpec,
    loaded: Loaded,
    out: Option<PathBuf>,
    wait: &WaitFlags,
) -> Result<Exit> {
    let Loaded { mut plan, inline_secrets, resolved_toml, .. } = loaded;
    plan.set_tracing(
        telemetry::wants_traces(&plan.telemetry),
        telemetry::sample_ratio(&plan.telemetry)?,
    );
    check_regions(&plan, &spec)?;
    if spec.listen.is_none() {
        plan.variants().try_for_each(memory::check_images)?;
    }
    workload::pin_datasets(&mut plan)?;
    // Keys are otherwise read last, so that a run without them still shows its estimate.
    let read_keys =
        |plan: &Plan| Credentials::read(plan, inline_secrets.clone(), spec.profile_path.clone());
    let early = context::is_wanted(&plan).then(|| read_keys(&plan)).transpose()?;
    if let Some(credentials) = &early {
        context::learn(&mut plan, credentials.values())?;
    }
    let workload = open_workload(&mut plan)?;
    let estimate = estimate(&plan, spec.study.as_ref(), &workload, &spec.expected_workers);
    if estimate.endpoints.iter().any(|endpoint| endpoint.figures.says_something()) {
        say(format_args!("{estimate}\n"));
    }
    if let Some(reason) = plan.variants().find_map(profile::missing_cap) {
        bail!(reason);
    }
    describe_grid(&plan, spec.study.as_ref()).into_iter().for_each(say);
    describe_length(&plan, spec.study.as_ref()).into_iter().for_each(say);
    let credentials = early.map_or_else(|| read_keys(&plan), Ok)?;
    let id = RunId(rand::random());
    let spec = RunSpec {
        id,
        version: env!("CARGO_PKG_VERSION").into(),
        file_digests: fingerprint::file_digests(&plan)?,
        secret_checksums: fingerprint::secret_checksums(id, credentials.values()),
        collectors: telemetry::collectors(&plan.telemetry)?,
        plan,
        ..spec
    };
    coordinate(async {
        let port = WorkerPort::open(spec.listen.as_deref(), wait.key.as_deref()).await?;
        let clock = RunClock::starting_at(Micros::ZERO);
        let spec = RunSpec { started: time_of_day(), listen: port.remote_address(), ..spec };
        let telemetry =
            telemetry::Telemetry::start(&spec, credentials.values(), &Default::default()).await?;
        let dir = out.unwrap_or_else(|| {
            let time =
                humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "-");
            Path::new("runs").join(format!("{time}-{}", &spec.name()[..4]))
        });
        check_is_free(&dir)?;
        let journal = Journal::create(&dir, &spec)?;
        let resolved = dir.join(RESOLVED_PROFILE);
        std::fs::write(&resolved, resolved_toml)
            .map_err(|error| anyhow!("cannot write {}: {error}", resolved.display()))?;
        let machine = Machine::start(spec, workload, clock.now(), wait.wait.into());
        Launch { dir, machine, journal, clock, port, credentials, telemetry }.run().await
    })
}

/// A misspelt region would send its load to the default URL. With `--expect N` the workers' regions
/// are not known yet, so the report warns instead.
fn check_regions(plan: &Plan, spec: &RunSpec) -> Result<()> {
    let unnamed = spec.listen.is_none().then_some(DEFAULT_REGION);
    let regions = spec.expected_workers.iter().map(|(region, _)| region.as_deref().or(unnamed));
    let Some(regions) = regions.collect::<Option<Vec<_>>>() else { return Ok(()) };
    if let Some(missing) =
        plan.named_regions().into_iter().find(|name| !regions.contains(&name.as_str()))
    {
        let flag = if unnamed.is_some() { "--workers" } else { "--expect" };
        let regions = regions.join(", ");
        bail!(
            "the profile has settings for region {missing}, but the workers are in {regions}; name it in {flag}, as in {missing}=1, or take it out of the profile"
        );
    }
    Ok(())
}

/// Refuses to overwrite a run's reports, even if its journal has been deleted to save space.
fn check_is_free(dir: &Path) -> Result<()> {
    let mut outputs = report::file_names().chain([RESOLVED_PROFILE]);
    match outputs.find(|name| dir.join(name).exists()) {
        _ if dir.is_file() => bail!("{} is a file, and --out takes a directory", dir.display()),
        Some(name) if !journal::exists(dir) => {
            bail!("{} already holds {name}; choose another directory", dir.display())
        }
        _ => Ok(()),
    }
}
