//! A secret belongs to the origin that it was given for, and never goes to another.

use std::collections::{BTreeMap, BTreeSet};

use common::plan::Plan;
use common::{Credential, SecretPlace, SecretSource};
use url::Url;

use crate::keys::{Account, Profile, Secret};
use crate::node::{Node, Result};
use crate::path::{KeyPath, Segment};
use crate::resolve::holds_secret;
use crate::sensitive::redact_name;

/// The origins, such as `https://example.com:8443`, that each secret is sent to.
pub type Origins = BTreeMap<SecretSource, BTreeSet<String>>;

fn origin(url: &str) -> Option<String> {
    // `Url::origin` is opaque for a SOCKS proxy.
    let url = Url::parse(url).ok()?;
    Some(format!(
        "{}://{}",
        url.scheme(),
        &url[url::Position::BeforeHost..url::Position::AfterPort]
    ))
}

pub fn origins(plan: &Plan) -> Origins {
    let mut origins = Origins::new();
    let mut add = |credential: &Credential, url: Option<&String>| {
        let of_source = origins.entry(credential.source.clone()).or_default();
        // Only a collector can have no URL in the plan.
        of_source.insert(url.and_then(|url| origin(url)).unwrap_or("the collector".into()));
    };
    let endpoints =
        plan.variants().flat_map(|plan| plan.endpoints.iter().map(move |it| (plan, it)));
    for (plan, endpoint) in endpoints {
        let of_requests = plan.requests.iter().flat_map(|request| &request.credentials);
        for target in endpoint.targets() {
            for credential in target.credentials.iter().chain(of_requests.clone()) {
                match credential.place {
                    SecretPlace::ProxyAuth => add(
                        credential,
                        target.connection.as_ref().unwrap_or(&endpoint.connection).proxy.as_ref(),
                    ),
                    _ => add(credential, Some(&target.url)),
                }
            }
        }
    }
    for credential in &plan.telemetry.credentials {
        add(credential, plan.telemetry.otlp_endpoint.as_ref());
    }
    origins
}

/// Refuses overrides that send one of the `written` profile's secrets to another origin, unless
/// they also give that secret. A profile that names no URL leaves the choice to the overrides.
pub fn check_overrides(
    written: &Profile,
    overridden: &Profile,
    changes: &[(KeyPath, String)],
) -> Result<()> {
    let identity = |secret: &Node| (secret.key().to_owned(), secret.value.to_string());
    let mut allowed = BTreeMap::<_, BTreeSet<_>>::new();
    for (secret, origin) in secrets_with_origins(written) {
        allowed.entry(identity(&secret)).or_default().insert(origin);
    }
    for (secret, origin) in secrets_with_origins(overridden) {
        let Some(allowed) = allowed.get(&identity(&secret)) else { continue };
        let gives_it = |(path, _): &(KeyPath, String)| {
            // Removing an item of a list moves the next one to its path.
            let is_item = matches!(path.0.last(), Some(Segment::Index(_)));
            path.is_within(&secret.path) || (secret.path.is_within(path) && !is_item)
        };
        if allowed.contains(&origin) || allowed.contains(&None) || changes.iter().any(gives_it) {
            continue;
        }
        let allowed = Vec::from_iter(allowed.iter().flatten().map(String::as_str)).join(" and ");
        let origin = origin.unwrap_or("another host".into());
        let key = secret.path.parent().key(redact_name(secret.key()));
        return Err(secret.invalid(format_args!(
            "is for {allowed}, and the flags would send it to {origin}: give the secret for that \
             host with --set {key}=VALUE, or remove it with --set {key}=unset"
        )));
    }
    Ok(())
}

/// Each key that holds a secret, with each origin that it goes to. A secret inside a URL is left
/// out, as it can go nowhere else.
fn secrets_with_origins<'a>(profile: &Profile<'a>) -> Vec<(Node<'a>, Option<String>)> {
    let key =
        |account: &Account<'a>| account.key_sources().into_iter().find(|it| it.is_set()).cloned();
    let nodes = |fields: Vec<Secret<'a>>| fields.into_iter().map(|field| Node::clone(&field));
    let secret_fields = |fields| nodes(fields).filter(holds_secret);
    let mut of_requests = Vec::new();
    for request in profile.request.tables() {
        of_requests.extend(key(&request.account));
        of_requests.extend(secret_fields(request.extras.headers.tables()));
    }
    let mut found = Vec::new();
    for endpoint in profile.endpoint.tables() {
        let mut shared = of_requests.clone();
        shared.extend(secret_fields(endpoint.extras.headers.tables()));
        shared.extend(secret_fields(endpoint.query.tables()));
        shared.extend(endpoint.basic_auth.if_set().cloned());
        let default = &*endpoint.target;
        let regions = endpoint.region.tables();
        let own = regions.iter().map(|region| (&*region.target, region.headers.tables()));
        for (target, headers) in own.chain([(default, Vec::new())]) {
            let proxy = origin(target.proxy.if_set().unwrap_or(&default.proxy).str());
            found.extend(target.proxy_auth.if_set().map(|secret| (secret.clone(), proxy)));
            let origin = origin(target.url.if_set().unwrap_or(&default.url).str());
            let key = key(&target.account).or_else(|| key(&default.account));
            let secrets = shared.iter().cloned().chain(key).chain(secret_fields(headers));
            found.extend(secrets.map(|secret| (secret, origin.clone())));
        }
    }
    let collector = origin(profile.telemetry.otlp_endpoint.str());
    found.extend(nodes(profile.telemetry.headers.tables()).map(|it| (it, collector.clone())));
    found
}
