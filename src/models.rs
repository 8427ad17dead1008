//! With no `--model`, the one that the server lists.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use common::{EndpointId, RequestTypeId};
use profile::Loaded;

use crate::credentials::Credentials;
use crate::flags::ProfileFlags;
use crate::terminal::say;

/// Fills in `--model`, for a run from flags alone that has none.
pub fn choose(flags: &mut ProfileFlags) -> Result<()> {
    if flags.profile.is_some() {
        return Ok(());
    }
    let Some(Loaded { plan, inline_secrets, .. }) =
        profile::without_model(&flags.quick, &flags.overrides)?
    else {
        return Ok(());
    };
    let credentials = Credentials::read(&plan, inline_secrets, None)?;
    let client = worker::Client::new(Arc::new(plan), "", credentials.values())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let models = runtime.block_on(client.models(EndpointId(0), RequestTypeId(0)));
    match &models
        .map_err(|error| anyhow!("give --model, as the server's models are unknown: {error}"))?[..]
    {
        [only] => {
            say(format_args!("Using {only}, the only model that the server lists."));
            flags.quick.model = Some(only.clone());
            Ok(())
        }
        models => bail!("give --model; the server lists {}", worker::some_of_models(models)),
    }
}
