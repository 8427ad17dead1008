//! `[[endpoint]]`.

use common::plan::{Api, Connection, Endpoint, Target};
use common::{Credential, SecretPlace};

use super::credentials::{Fields, header_name, public_url};
use super::{Context, Names, body};
use crate::document::read_text;
use crate::node::{Node, Result};

pub fn endpoints(list: &Node, context: &mut Context) -> Result<Vec<Endpoint>> {
    let items = list.items();
    if items.is_empty() {
        return Err(list.fault("there is no endpoint: give one its `url` and `model`"));
    }
    let mut names = Names::default();
    let named = items.iter().enumerate().map(|(index, item)| {
        let default =
            if items.len() == 1 { "default".into() } else { format!("endpoint-{}", index + 1) };
        endpoint(item, names.of(item, default)?, context)
    });
    named.collect()
}

fn endpoint(node: &Node, name: String, context: &mut Context) -> Result<Endpoint> {
    let api: Api = node.read("api", Node::choice)?.unwrap_or_default();
    node.require("url", "the endpoint's address, such as http://127.0.0.1:8000/v1")?;
    if api == Api::Custom {
        node.require("custom", "the `template` and `text_pointer` of this API")?;
    } else {
        node.refuse(&["custom"], "needs api = \"custom\"")?;
        node.require("model", "the name of the model to ask for")?;
    }
    if !api.capabilities().has_limit_choice {
        node.refuse(&["limit_field"], "applies only to the OpenAI and Azure chat APIs: remove it")?;
    }

    let headers = context.headers(&node.at("headers"))?;
    let mut shared = context.fields(&node.at("query"), SecretPlace::Query)?;
    shared.credentials.extend(headers.credentials);
    let basic_auth =
        node.read("basic_auth", |node| context.credential(node, SecretPlace::BasicAuth));
    shared.credentials.extend(basic_auth?);
    let connection = connection(node, &mut shared.credentials, context)?;

    let default_target = target(node, node, api, &shared, context)?;
    let regions = node.at("region");
    let regional_targets = regions
        .entries()
        .map(|region| Ok((region.key_as_name()?, target(&region, node, api, &shared, context)?)));
    Ok(Endpoint {
        name,
        api,
        custom: node.read("custom", body::custom_api)?,
        default_target,
        regional_targets: regional_targets.collect::<Result<_>>()?,
        headers: headers.plain,
        body: node.read("body", body::extra_fields)?.unwrap_or_default(),
        limit_field: node.read("limit_field", Node::choice)?,
        connection,
        backend_header: node.read("backend_header", |node| header_name(node, node.str()))?,
        metrics_urls: node
            .at("metrics_urls")
            .items()
            .iter()
            .map(public_url)
            .collect::<Result<_>>()?,
    })
}

/// What `own` leaves out comes from `endpoint`. `shared` holds query parameters and credentials.
fn target(
    own: &Node,
    endpoint: &Node,
    api: Api,
    shared: &Fields,
    context: &mut Context,
) -> Result<Target> {
    let nearest = |key| own.get(key).or_else(|| endpoint.get(key));
    let url_node = own.get("url").unwrap_or_else(|| endpoint.at("url"));
    let (mut url, mut credentials) = context.url(&url_node, SecretPlace::BasicAuth)?;
    if !shared.plain.is_empty() {
        url.query_pairs_mut().extend_pairs(&shared.plain);
    }
    let is_repeated =
        |new: &Credential| shared.credentials.iter().any(|old| old.place == new.place);
    url_node.ensure(
        !credentials.iter().any(is_repeated),
        "holds a secret that `basic_auth` or `query` also gives: keep one",
    )?;
    credentials.extend(match context.api_key(own)? {
        None => context.api_key(endpoint)?,
        key => key,
    });
    credentials.extend(shared.credentials.iter().cloned());

    let model = nearest("model").as_ref().map(Node::text).transpose()?.unwrap_or_default();
    let price = nearest("price");
    let file = price.as_ref().and_then(|price| price.get("file"));
    let file = file.map(|file| context.existing_file(&file)).transpose()?;
    context.endpoint_price_files.insert(file);
    let has_output = api.capabilities().has_output;
    let price = price.map(|price| context.price(&price, &model, has_output)).transpose()?;
    Ok(Target { url: url.into(), model, credentials, price })
}

fn connection(
    node: &Node,
    credentials: &mut Vec<Credential>,
    context: &mut Context,
) -> Result<Connection> {
    let (proxy, in_url) =
        node.read("proxy", |proxy| context.url(proxy, SecretPlace::ProxyAuth))?.unzip();
    let in_url = in_url.unwrap_or_default();
    if let Some(auth) = node.get("proxy_auth") {
        auth.ensure(
            proxy.is_some() && in_url.is_empty(),
            "needs a `proxy` with no password in it",
        )?;
        credentials.push(context.credential(&auth, SecretPlace::ProxyAuth)?);
    }
    let has_only_userinfo = in_url.iter().all(|found| found.place == SecretPlace::ProxyAuth);
    node.at("proxy").ensure(has_only_userinfo, "takes no query: remove it")?;
    credentials.extend(in_url);
    Ok(Connection {
        proxy: proxy.map(String::from),
        ca_pem: node.read("ca_file", |file| certificates(file, context))?,
        http2: node.flag("http2").unwrap_or(false),
        lifetime: node.read("connection_lifetime", Node::time_or_zero)?,
    })
}

/// Only the certificates of a PEM file, which may also hold a private key.
fn certificates(file: &Node, context: &mut Context) -> Result<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let text =
        read_text(&context.existing_file(file)?, 1).map_err(|message| file.fault(message))?;
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    let pem: String = bodies.map(|(body, _)| format!("{BEGIN}{body}{END}\n")).collect();
    file.ensure(!pem.is_empty(), format_args!("must be a PEM file, with a line {BEGIN}"))?;
    Ok(pem)
}
