//! `[[endpoint]]`.

use common::plan::{Api, Connection, Endpoint, Target};
use common::{Credential, SecretPlace};

use super::body;
use super::context::Context;
use super::credentials::{Fields, header_name, public_url};
use super::names::UniqueNames;
use crate::file::read_text;
use crate::keys;
use crate::node::{Node, Result};

pub fn endpoints(profile: &keys::Profile, context: &mut Context) -> Result<Vec<Endpoint>> {
    let items = profile.endpoint.tables();
    if items.is_empty() {
        return Err(profile
            .endpoint
            .node
            .error("there is no endpoint: give one its `url` and `model`"));
    }
    let mut names = UniqueNames::default();
    let named = items.iter().enumerate().map(|(index, item)| {
        let default =
            if items.len() == 1 { "default".into() } else { format!("endpoint-{}", index + 1) };
        endpoint(item, names.take(&item.name, default)?, context)
    });
    named.collect()
}

fn endpoint(node: &keys::Endpoint, name: String, context: &mut Context) -> Result<Endpoint> {
    let api: Api = node.api.read(Node::choice)?.unwrap_or_default();
    node.target.url.require("the endpoint's address, such as http://127.0.0.1:8000/v1")?;
    if api == Api::Custom {
        node.custom.require("the `template` and `text_pointer` of this API")?;
    } else {
        node.custom.refuse("needs api = \"custom\"")?;
        node.target.account.model.require("the name of the model to ask for")?;
    }
    if !api.capabilities().has_limit_choice {
        node.limit_field.refuse("applies only to the OpenAI and Azure chat APIs: remove it")?;
    }

    let headers = context.headers(&node.extras)?;
    let mut shared = context.fields(&node.query.tables(), SecretPlace::Query)?;
    shared.credentials.extend(headers.credentials);
    let basic_auth =
        node.basic_auth.read(|_| context.credential(&node.basic_auth, SecretPlace::BasicAuth));
    shared.credentials.extend(basic_auth?);
    let connection = connection(node, &mut shared.credentials, context)?;

    let default_target = target(&node.target, &node.target, &shared, context)?;
    let regions = node.region.tables();
    let regional_targets = regions
        .iter()
        .map(|region| Ok((region.key_as_name()?, target(region, &node.target, &shared, context)?)));
    Ok(Endpoint {
        name,
        api,
        custom: node.custom.read(|_| body::custom_api(&node.custom))?,
        default_target,
        regional_targets: regional_targets.collect::<Result<_>>()?,
        headers: headers.plain,
        body: node.extras.body.read(body::extra_fields)?.unwrap_or_default(),
        limit_field: node.limit_field.read(Node::choice)?,
        connection,
        backend_header: node.backend_header.read(|node| header_name(node, node.str()))?,
        metrics_urls: node.metrics_urls.items().iter().map(public_url).collect::<Result<_>>()?,
    })
}

/// What `own` leaves out comes from `endpoint`. `shared` holds query parameters and credentials.
fn target(
    own: &keys::Target,
    endpoint: &keys::Target,
    shared: &Fields,
    context: &mut Context,
) -> Result<Target> {
    let url_node = own.url.if_set().unwrap_or(&endpoint.url);
    let (mut url, mut credentials) = context.url(url_node, SecretPlace::BasicAuth)?;
    if !shared.plain.is_empty() {
        url.query_pairs_mut().extend_pairs(&shared.plain);
    }
    let is_repeated =
        |new: &Credential| shared.credentials.iter().any(|old| old.place == new.place);
    url_node.ensure(
        !credentials.iter().any(is_repeated),
        "holds a secret that `basic_auth` or `query` also gives: keep one",
    )?;
    credentials.extend(match context.api_key(&own.account)? {
        None => context.api_key(&endpoint.account)?,
        key => key,
    });
    credentials.extend(shared.credentials.iter().cloned());

    let (own, endpoint) = (&own.account, &endpoint.account);
    let model = own.model.if_set().unwrap_or(&endpoint.model).read(Node::text)?.unwrap_or_default();
    Ok(Target { url: url.into(), model, credentials, ..Target::default() })
}

fn connection(
    node: &keys::Endpoint,
    credentials: &mut Vec<Credential>,
    context: &mut Context,
) -> Result<Connection> {
    let (proxy, in_url) =
        node.proxy.read(|proxy| context.url(proxy, SecretPlace::ProxyAuth))?.unzip();
    let in_url = in_url.unwrap_or_default();
    if let Some(auth) = node.proxy_auth.if_set() {
        auth.ensure(
            proxy.is_some() && in_url.is_empty(),
            "needs a `proxy` with no password in it",
        )?;
        credentials.push(context.credential(&node.proxy_auth, SecretPlace::ProxyAuth)?);
    }
    let has_only_userinfo = in_url.iter().all(|found| found.place == SecretPlace::ProxyAuth);
    node.proxy.ensure(has_only_userinfo, "takes no query: remove it")?;
    credentials.extend(in_url);
    Ok(Connection {
        proxy: proxy.map(String::from),
        ca_pem: node.ca_file.read(|file| certificates(file, context))?,
        http2: node.http2.flag().unwrap_or(false),
        lifetime: node.connection_lifetime.read(Node::time_or_zero)?,
    })
}

/// Only the certificates of a PEM file, which may also hold a private key.
fn certificates(file: &Node, context: &mut Context) -> Result<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let text = read_text(&context.existing_file(file)?, 1).map_err(|error| file.error(error))?;
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    let pem: String = bodies.map(|(body, _)| format!("{BEGIN}{body}{END}\n")).collect();
    file.ensure(!pem.is_empty(), format_args!("must be a PEM file, with a line {BEGIN}"))?;
    Ok(pem)
}
