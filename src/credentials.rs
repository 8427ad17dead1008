//! A run's secrets, over its whole life.
//!
//! A secret belongs to the origin that it was given for. Its variable, file or profile key is read
//! again on resume and on rotation, and by then it may hold a secret that is meant for another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use common::plan::Plan;
use common::{ExposeSecret, RunSpec, SecretSource, Secrets};
use profile::{Loaded, Origins};

use crate::{fingerprint, key_command};

/// After a command has failed, or the endpoint has rejected its key.
const COMMAND_RETRIED_AFTER: Duration = Duration::from_secs(2);

fn commands(plan: &Plan) -> BTreeSet<&Vec<String>> {
    let commands = plan.credentials().filter_map(|credential| match &credential.source {
        SecretSource::Command(words) => Some(words),
        _ => None,
    });
    commands.collect()
}

/// A profile or a run's directory may be a stranger's.
pub fn refuse_commands(plan: &Plan) -> Result<()> {
    let listed: String = commands(plan).iter().map(|words| format!("\n  {words:?}")).collect();
    if !listed.is_empty() {
        bail!("a key comes from a command, which runs only if you pass --allow-commands:{listed}");
    }
    Ok(())
}

struct CommandState {
    last_run: Instant,
    renew_in: Duration,
    has_failed: bool,
}

/// The profile file as it is now, without the run's flags.
#[derive(Default)]
struct CurrentProfile {
    origins: Origins,
    inline_secrets: Secrets,
}

impl CurrentProfile {
    /// A profile that is gone, or that does not load without flags, says nothing.
    fn read(path: Option<&Path>) -> Self {
        let Some(Ok(Loaded { plan, inline_secrets, .. })) =
            path.map(|path| profile::load(path, &[], 0))
        else {
            return Self::default();
        };
        Self { origins: profile::origins(&plan), inline_secrets }
    }

    /// Whether it gives `source` for all of `origins`; `None` if it does not name that source.
    fn allows(&self, source: &SecretSource, origins: &BTreeSet<String>) -> Option<bool> {
        Some(origins.is_subset(self.origins.get(source)?))
    }
}

pub struct Credentials {
    values: Secrets,
    /// Those written in the profile, and those that commands have printed.
    inline_secrets: Secrets,
    commands: BTreeMap<Vec<String>, CommandState>,
    profile_path: Option<PathBuf>,
    /// Where the profile sent each secret when they were first read.
    first_origins: Origins,
    /// The key files whose new contents were refused, which is said once.
    refused: BTreeSet<String>,
}

impl Credentials {
    /// For a command that states both the origins and their secrets.
    pub fn read(
        plan: &Plan,
        mut inline_secrets: Secrets,
        profile_path: Option<PathBuf>,
    ) -> Result<Self> {
        let mut states = BTreeMap::new();
        for words in commands(plan) {
            let key_command::Token { key, renew_in } = key_command::run(words)?;
            inline_secrets.insert(SecretSource::Command(words.clone()).id(), key);
            states.insert(
                words.clone(),
                CommandState { last_run: Instant::now(), renew_in, has_failed: false },
            );
        }
        let can_rotate = plan.credentials().any(|it| matches!(it.source, SecretSource::File(_)));
        Ok(Self {
            values: profile::read_secrets(plan, &inline_secrets)?,
            first_origins: CurrentProfile::read(profile_path.as_deref().filter(|_| can_rotate))
                .origins,
            inline_secrets,
            commands: states,
            profile_path,
            refused: BTreeSet::new(),
        })
    }

    /// For a command that states neither. It takes only what is known to be for the run's origins.
    pub fn recover(spec: &RunSpec, needs_new_key: bool) -> Result<Self> {
        const ADVICE: &str = "repeat the command that started the run, with --out DIR --resume";
        let profile = CurrentProfile::read(spec.profile_path.as_deref());
        let origins = profile::origins(&spec.plan);
        let is_lost = |source: &&SecretSource| {
            matches!(source, SecretSource::Profile(_))
                && !profile.inline_secrets.contains_key(&source.id())
        };
        if let Some(source) = origins.keys().find(is_lost) {
            bail!("the secret at {} is not stored with the run: {ADVICE}", source.id());
        }
        let credentials =
            Self::read(&spec.plan, profile.inline_secrets.clone(), spec.profile_path.clone())?;
        let checksums = fingerprint::secret_checksums(spec.id, &credentials.values);
        for (source, origins) in &origins {
            let id = source.id();
            // Runs of version 0.1.0 have no checksums.
            let is_same = spec.secret_checksums.get(&id).map(|stored| *stored == checksums[&id]);
            let is_allowed = profile.allows(source, origins);
            let is_right = match (source, is_same) {
                (_, Some(true)) => true,
                (SecretSource::File(_) | SecretSource::Command(_), _)
                | (SecretSource::Env(_), None) => is_allowed != Some(false),
                (SecretSource::Env(_), _) | (SecretSource::Profile(_), None) => {
                    is_allowed == Some(true)
                }
                // The run's own key may have come from `--set`, and be for another account.
                (SecretSource::Profile(_), _) => is_allowed == Some(true) && needs_new_key,
            };
            if !is_right {
                let origins = Vec::from_iter(origins.iter().map(String::as_str)).join(" and ");
                bail!(
                    "the {id} may no longer hold the secret that was given for {origins}, so it \
                     was not sent. Put that secret back, or {ADVICE}"
                );
            }
        }
        Ok(credentials)
    }

    pub fn values(&self) -> &Secrets {
        &self.values
    }

    /// Runs the commands that are due. It blocks.
    pub fn renew(&mut self, was_rejected: bool) {
        for (words, state) in &mut self.commands {
            let is_urgent = was_rejected || state.has_failed;
            let wait =
                if is_urgent { state.renew_in.min(COMMAND_RETRIED_AFTER) } else { state.renew_in };
            if state.last_run.elapsed() < wait {
                continue;
            }
            let outcome = key_command::run(words);
            state.last_run = Instant::now();
            let had_failed = std::mem::replace(&mut state.has_failed, outcome.is_err());
            match outcome {
                Ok(token) => {
                    let id = SecretSource::Command(words.clone()).id();
                    self.values.insert(id.clone(), token.key.clone());
                    self.inline_secrets.insert(id, token.key);
                    state.renew_in = token.renew_in;
                }
                Err(error) if !had_failed => {
                    tracing::warn!("{error}; the run keeps its old key, and tries again")
                }
                Err(_) => {}
            }
        }
    }

    /// Takes a key file's new contents, unless the profile has since given it to another origin.
    pub fn refresh(&mut self, plan: &Plan) {
        // A key file is missing or empty for a moment while it is replaced; the old key stays.
        let Ok(mut changed) = profile::read_secrets(plan, &self.inline_secrets) else { return };
        changed.retain(|id, secret| secret.expose_secret() != self.values[id].expose_secret());
        if changed.is_empty() {
            return;
        }
        let profile = CurrentProfile::read(self.profile_path.as_deref());
        for (source, origins) in profile::origins(plan) {
            let Some((id, secret)) = changed.remove_entry(&source.id()) else { continue };
            let was_edited = profile.origins.get(&source) != self.first_origins.get(&source);
            if !was_edited || profile.allows(&source, &origins) != Some(false) {
                self.values.insert(id, secret);
            } else if self.refused.insert(id.clone()) {
                tracing::warn!(
                    "the {id} has changed, but the profile now gives it to another endpoint, so \
                     the run keeps its old key"
                );
            }
        }
    }
}
