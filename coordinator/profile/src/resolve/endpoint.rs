//! `[[endpoint]]`.

use common::plan::{Api, Endpoint, Target};
use common::{Credential, SecretPlace};

use super::body;
use super::connection::connection;
use super::context::Context;
use super::credentials::{Fields, header_name, page_url};
use super::names::UniqueNames;
use crate::keys;
use crate::node::{Node, Result};

const MAX_GPUS: u32 = 1_000_000;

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

    let headers = context.headers(&node.extras.headers.tables())?;
    let mut shared = context.fields(&node.query.tables(), SecretPlace::Query)?;
    shared.credentials.extend(headers.credentials);
    let basic_auth =
        node.basic_auth.read(|_| context.credential(&node.basic_auth, SecretPlace::BasicAuth));
    shared.credentials.extend(basic_auth?);

    let mut default_target = target(&node.target, node, &shared, context)?;
    let connection = default_target.connection.take().unwrap_or_default();
    let regions = node.region.tables();
    let regional_targets = regions.iter().map(|region| {
        let mut target = target(&region.target, node, &shared, context)?;
        target.connection.take_if(|own| *own == connection);
        add_headers(&mut target, context.headers(&region.headers.tables())?);
        Ok((region.key_as_name()?, target))
    });
    let regional_targets = regional_targets.collect::<Result<_>>()?;
    Ok(Endpoint {
        name,
        api,
        custom: node.custom.read(|_| body::custom_api(&node.custom))?,
        default_target,
        regional_targets,
        headers: headers.plain,
        body: node.extras.body.read(body::extra_fields)?.unwrap_or_default(),
        limit_field: node.limit_field.read(Node::choice)?,
        connection,
        backend_header: node.backend_header.read(|node| header_name(node, node.str()))?,
        metrics_urls: pages(&node.metrics_urls)?,
        gpus: node.gpus.read(|node| node.count(1..=MAX_GPUS))?,
        gpu_metrics_urls: pages(&node.gpu_metrics_urls)?,
    })
}

fn pages(list: &Node) -> Result<Vec<String>> {
    let mut urls = Vec::new();
    for item in list.items() {
        let url = page_url(&item)?;
        item.ensure(!urls.contains(&url), "names a page twice, which would count it twice")?;
        urls.push(url);
    }
    Ok(urls)
}

/// What `own` leaves out comes from the endpoint. `shared` holds query parameters and credentials.
fn target(
    own: &keys::Target,
    whole: &keys::Endpoint,
    shared: &Fields,
    context: &mut Context,
) -> Result<Target> {
    let endpoint = &*whole.target;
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
    let connection = Some(connection(own, whole, &mut credentials, context)?);

    let (own, endpoint) = (&own.account, &endpoint.account);
    let model = own.model.if_set().unwrap_or(&endpoint.model).read(Node::text)?.unwrap_or_default();
    Ok(Target { url: url.into(), model, credentials, connection, ..Target::default() })
}

/// A region's header takes the place of the endpoint's of that name, secret or not.
fn add_headers(target: &mut Target, own: Fields) {
    let name_of = |credential: &Credential| match &credential.place {
        SecretPlace::Header(name) => Some(name.to_lowercase()),
        _ => None,
    };
    let plain = own.plain.keys().map(|name| name.to_lowercase());
    let names: Vec<_> = plain.chain(own.credentials.iter().filter_map(name_of)).collect();
    target.credentials.retain(|old| name_of(old).is_none_or(|name| !names.contains(&name)));
    target.credentials.extend(own.credentials);
    target.headers = own.plain;
}
