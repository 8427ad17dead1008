//! How an endpoint is reached: its proxy and its TLS. A region may have its own of each.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use common::plan::Connection;
use common::{Credential, SecretPlace, SecretSource};

use super::context::Context;
use crate::file::read_text;
use crate::keys;
use crate::node::{Node, Result};

const PROXY_SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// What `own` leaves out comes from the endpoint. Its secrets are added to `credentials`.
pub fn connection(
    own: &keys::Target,
    endpoint: &keys::Endpoint,
    credentials: &mut Vec<Credential>,
    context: &mut Context,
) -> Result<Connection> {
    let inherited = &*endpoint.target;
    let either = |is_own: bool| if is_own { own } else { inherited };
    // The endpoint's password is for the endpoint's proxy.
    let proxy_node = &either(own.proxy.is_set()).proxy;
    let auth = &either(own.proxy.is_set() || own.proxy_auth.is_set()).proxy_auth;
    let identity = either(own.client_cert_file.is_set() || own.client_key_file.is_set());
    credentials.extend(client_identity(identity, context)?);
    Ok(Connection {
        has_client_certificate: identity.client_cert_file.is_set(),
        proxy: proxy(proxy_node, auth, credentials, context)?,
        ignores_proxy_variables: proxy_node.str() == keys::NO_PROXY,
        insecure: own.insecure.flag().or(inherited.insecure.flag()).unwrap_or(false),
        ca_pem: either(own.ca_file.is_set()).ca_file.read(|file| certificates(file, context))?,
        http2: endpoint.http2.flag().unwrap_or(false),
        lifetime: endpoint.connection_lifetime.read(Node::time_or_zero)?,
    })
}

fn proxy(
    node: &Node,
    auth: &keys::Secret,
    credentials: &mut Vec<Credential>,
    context: &mut Context,
) -> Result<Option<String>> {
    let named = node.if_set().filter(|node| node.str() != keys::NO_PROXY);
    let split = named.map(|node| context.url_of(&PROXY_SCHEMES, node, SecretPlace::ProxyAuth));
    let (url, in_url) = split.transpose()?.unzip();
    let in_url = in_url.unwrap_or_default();
    if auth.is_set() {
        auth.ensure(url.is_some() && in_url.is_empty(), "needs a `proxy` with no password in it")?;
        credentials.push(context.credential(auth, SecretPlace::ProxyAuth)?);
    }
    let has_only_userinfo = in_url.iter().all(|found| found.place == SecretPlace::ProxyAuth);
    node.ensure(has_only_userinfo, "takes no query: remove it")?;
    credentials.extend(in_url);
    Ok(url.map(String::from))
}

fn client_identity(node: &keys::Target, context: &mut Context) -> Result<Vec<Credential>> {
    let Some(certificate) = node.client_cert_file.if_set() else {
        return node.client_key_file.refuse("needs `client_cert_file`").map(|()| Vec::new());
    };
    let key = node.client_key_file.if_set().unwrap_or(certificate);
    let files = [(SecretPlace::ClientCertificate, certificate), (SecretPlace::ClientKey, key)];
    let credential = |(place, file): (_, &Node)| {
        file.ensure(!file.str().contains("-----BEGIN"), "takes a file's path, not its text")?;
        Ok(Credential { place, source: SecretSource::File(pem_file(file, context)?) })
    };
    files.into_iter().map(credential).collect()
}

fn pem_file(file: &Node, context: &mut Context) -> Result<PathBuf> {
    let path = context.existing_file(file)?;
    let mut start = Vec::new();
    let read = File::open(&path).and_then(|open| open.take(1 << 20).read_to_end(&mut start));
    read.map_err(|error| file.error(format!("cannot read {}: {error}", path.display())))?;
    // Dropping zero bytes lets a UTF-16 file through.
    start.retain(|&byte| byte != 0);
    file.ensure(
        String::from_utf8_lossy(&start).contains("-----BEGIN "),
        "must be a PEM file; `openssl x509 -inform der` and `openssl pkcs12 -noenc` convert others",
    )?;
    Ok(path)
}

/// Only the certificates of a PEM file, which may also hold a private key.
fn certificates(file: &Node, context: &mut Context) -> Result<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let text = read_text(&pem_file(file, context)?, 1).map_err(|error| file.error(error))?;
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    let pem: String = bodies.map(|(body, _)| format!("{BEGIN}{body}{END}\n")).collect();
    file.ensure(!pem.is_empty(), format_args!("must be a PEM file, with a line {BEGIN}"))?;
    Ok(pem)
}
