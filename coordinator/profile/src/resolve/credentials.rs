//! Takes secrets out of keys, headers and URLs, and records where each is read from.

use std::collections::{BTreeMap, BTreeSet};

use common::{Credential, RequestIds, SecretPlace, SecretSource};
use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};

use super::context::Context;
use crate::keys;
use crate::node::{Node, Result, one_of};
use crate::secrets;
use crate::sensitive::{PLACEHOLDER, find_key, find_secret_argument, is_secret_name};

const MAX_ID_PREFIX_BYTES: usize = 12;
const HTTP_SCHEMES: [&str; 2] = ["http", "https"];
/// Headers that the HTTP client sets from the body.
const FRAMING_HEADERS: [&str; 2] = ["content-length", "transfer-encoding"];

/// Headers or query parameters: those that anyone may see, and the secret ones.
#[derive(Default)]
pub struct Fields {
    pub plain: BTreeMap<String, String>,
    pub credentials: Vec<Credential>,
}

fn variable(node: &Node) -> Result<SecretSource> {
    let name = node.str();
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    node.ensure(
        is_name && find_key(name).is_none(),
        "takes the name of an environment variable, such as OPENAI_API_KEY, with no $; not the \
         key itself",
    )?;
    Ok(SecretSource::Env(name.into()))
}

pub fn header_name(node: &Node, name: &str) -> Result<String> {
    match http::HeaderName::try_from(name) {
        Ok(_) => Ok(name.into()),
        Err(_) => Err(node.error("a header's name has only letters, digits and hyphens")),
    }
}

pub fn http_url(node: &Node) -> Result<Url> {
    url_with(&HTTP_SCHEMES, node)
}

fn url_with(schemes: &[&str], node: &Node) -> Result<Url> {
    let url = Url::parse(node.str());
    let has_scheme = node.str().contains("://")
        && url.as_ref().map_or(true, |url| schemes.contains(&url.scheme()) && url.has_host());
    let starts = if schemes == HTTP_SCHEMES {
        "http:// or https://"
    } else {
        "http://, https:// or socks5://, or be \"none\""
    };
    node.ensure(has_scheme, format_args!("must start with {starts}"))?;
    let url = url.map_err(|error| node.invalid(format_args!("is not a valid URL: {error}")))?;
    node.ensure(url.fragment().is_none(), "has a #, which is never sent: write it as %23")?;
    Ok(url)
}

fn has_userinfo(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

fn is_secret(name: &str, value: &str) -> bool {
    // An id is often sent under a name such as `Idempotency-Key`.
    let rest =
        value.replace(common::SESSION_PLACEHOLDER, "").replace(common::REQUEST_PLACEHOLDER, "");
    let is_an_id = RequestIds::are_in(value) && rest.len() <= MAX_ID_PREFIX_BYTES;
    (is_secret_name(name) && !is_an_id)
        || value.starts_with("Basic ")
        || find_key(value).is_some()
        || value == PLACEHOLDER
}

/// Whether a header or query parameter is treated as a secret.
pub fn holds_secret(field: &Node) -> bool {
    field.value.is_object() || is_secret(field.key(), &field.to_text())
}

/// A URL that is stored as it is written, so it must hold no secret.
pub fn public_url(node: &Node) -> Result<String> {
    let url = http_url(node)?;
    node.ensure(
        !has_userinfo(&url) && !url.query_pairs().any(|(name, _)| is_secret_name(&name)),
        "is stored with the run, so it cannot hold a password or key: take that out of the URL",
    )?;
    Ok(node.str().trim().into())
}

/// A metrics page. After a # it may name the labels of the series to read, as in `#gpu=0,1&pod=a`.
pub fn page_url(node: &Node) -> Result<String> {
    let Some((url, labels)) = node.str().trim().split_once('#') else { return public_url(node) };
    let is_label = |pair: &str| {
        let (name, values) = pair.split_once('=').unwrap_or_default();
        let is_name = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        // An @ means that the # was part of a password.
        is_name && !name.is_empty() && !is_secret(name, values) && !values.contains(['@', '#'])
    };
    node.ensure(
        labels.split('&').all(is_label),
        "takes only labels after a #, as in #gpu=0,1&pod=a, and no password or key",
    )?;
    let url = public_url(&Node { value: &url.into(), path: node.path.clone() })?;
    Ok(format!("{url}#{labels}"))
}

impl Context {
    /// Stores a secret that is written at `node`. `part` says where in a URL it was.
    fn store_inline(&mut self, node: &Node, part: &str, text: &str) -> Result<SecretSource> {
        node.ensure(
            text.trim_end_matches(':') != PLACEHOLDER,
            format_args!(
                "holds {PLACEHOLDER}, as secrets are left out of a resolved profile: put the \
                 secret back, or take it from a variable or file"
            ),
        )?;
        let is_variable = |name: &str| name.bytes().all(|b| b.is_ascii_uppercase() || b == b'_');
        node.ensure(
            !text.contains("${") && !text.rsplit_once('$').is_some_and(|(_, name)| name.len() > 2 && is_variable(name)),
            "would be sent as it is written: to read a variable, use `api_key_env`, or { env = \"NAME\" }",
        )?;
        node.ensure(
            !RequestIds::are_in(text),
            "is taken to be a secret, so it cannot hold a placeholder",
        )?;
        let source = SecretSource::Profile(format!("{}{part}", node.path));
        let secret = secrets::checked(text).map_err(|problem| node.invalid(problem))?;
        self.inline_secrets.insert(source.id(), secret);
        Ok(source)
    }

    fn secret_file(&mut self, node: &Node) -> Result<SecretSource> {
        let path = self.path(node)?;
        let is_pasted_key = !node.str().contains('/') && find_key(node.str()).is_some();
        node.ensure(!is_pasted_key || path.exists(), "takes a file's path, not the key itself")?;
        Ok(SecretSource::File(path))
    }

    /// A secret's text, `{ env = ... }` or `{ file = ... }`.
    pub fn credential(&mut self, secret: &keys::Secret, place: SecretPlace) -> Result<Credential> {
        let source = match one_of(&[&secret.env, &secret.file])? {
            Some(_) if secret.env.is_set() => variable(&secret.env)?,
            Some(file) => self.secret_file(file)?,
            None => self.written_secret(secret)?,
        };
        Ok(Credential { place, source })
    }

    fn written_secret(&mut self, node: &Node) -> Result<SecretSource> {
        node.ensure(!node.value.is_object(), "needs `env` or `file`")?;
        self.rewrites.push((node.path.clone(), PLACEHOLDER.into()));
        self.store_inline(node, "", &node.to_text())
    }

    fn command(&mut self, node: &Node) -> Result<SecretSource> {
        let items = node.items();
        let mut words: Vec<_> = items.iter().map(|word| word.str().to_owned()).collect();
        let is_one_line = words.len() == 1 && words[0].contains(' ') && !words[0].contains('/');
        node.ensure(
            words.first().is_some_and(|program| !program.is_empty()) && !is_one_line,
            "is run without a shell, so it takes a list: a program and its arguments, as in [\"gcloud\", \"auth\", \"print-access-token\"]",
        )?;
        if let Some(place) = find_secret_argument(&words) {
            return Err(items[place].error(
                "this argument looks like a secret, and a command is stored with the run and shows in the \
                 process list: pass it in a variable or file",
            ));
        }
        if words[0].contains('/') {
            words[0] = self.existing_file(&items[0])?.display().to_string();
        }
        Ok(SecretSource::Command(words))
    }

    pub fn api_key(&mut self, account: &keys::Account) -> Result<Option<Credential>> {
        let source = match one_of(&account.key_sources())? {
            None => return Ok(None),
            Some(name) if account.api_key_env.is_set() => variable(name)?,
            Some(file) if account.api_key_file.is_set() => self.secret_file(file)?,
            Some(words) if account.api_key_command.is_set() => self.command(words)?,
            Some(key) => self.written_secret(key)?,
        };
        Ok(Some(Credential { place: SecretPlace::ApiKey, source }))
    }

    pub fn fields(
        &mut self,
        entries: &[keys::Secret],
        place: fn(String) -> SecretPlace,
    ) -> Result<Fields> {
        let mut fields = Fields::default();
        for field in entries {
            let (name, value) = (field.key().to_owned(), field.to_text());
            if holds_secret(field) {
                fields.credentials.push(self.credential(field, place(name))?);
            } else {
                let is_query = matches!(place(String::new()), SecretPlace::Query(_));
                field.ensure(
                    !(is_query && RequestIds::are_in(&value)),
                    "has a placeholder, which works only in a header or a body",
                )?;
                field.ensure(!value.contains(char::is_control), "must be on one line")?;
                fields.plain.insert(name, value);
            }
        }
        Ok(fields)
    }

    pub fn headers(&mut self, headers: &[keys::Secret]) -> Result<Fields> {
        check_header_names(headers)?;
        for header in headers.iter().filter(|header| !holds_secret(header)) {
            let is_known = !RequestIds::default().fill(header.str()).contains("{{");
            header.ensure(
                is_known,
                "has an unknown placeholder: a header may hold {{session}} and {{request}}",
            )?;
        }
        self.fields(headers, SecretPlace::Header)
    }

    /// Splits a URL from its secrets. Its `user:password` is sent as `userinfo`.
    pub fn url(&mut self, node: &Node, userinfo: SecretPlace) -> Result<(Url, Vec<Credential>)> {
        self.url_of(&HTTP_SCHEMES, node, userinfo)
    }

    pub fn url_of(
        &mut self,
        schemes: &[&str],
        node: &Node,
        userinfo: SecretPlace,
    ) -> Result<(Url, Vec<Credential>)> {
        let mut url = url_with(schemes, node)?;
        let mut credentials = Vec::new();
        let had_userinfo = has_userinfo(&url);
        if had_userinfo {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let source =
                self.store_inline(node, " (user)", &percent_decode_str(&pair).decode_utf8_lossy())?;
            credentials.push(Credential { place: userinfo, source });
            set_user(&mut url, "");
        }
        // Pairs that stay are kept as they were written.
        let (mut plain, mut redacted) = (Vec::new(), Vec::new());
        for pair in url.query().into_iter().flat_map(|query| query.split('&')) {
            match form_urlencoded::parse(pair.as_bytes()).next() {
                Some((name, value)) if !value.is_empty() && is_secret(&name, &value) => {
                    let source = self.store_inline(node, &format!(" (query {name})"), &value)?;
                    redacted.push(format!("{name}={PLACEHOLDER}"));
                    credentials.push(Credential { place: SecretPlace::Query(name.into()), source });
                }
                _ => plain.push(pair.to_owned()),
            }
        }
        let with_query = |pairs: &[String]| {
            let mut url = url.clone();
            url.set_query((!pairs.is_empty()).then(|| pairs.join("&")).as_deref());
            url
        };
        if !credentials.is_empty() {
            let mut shown = with_query(&[plain.clone(), redacted].concat());
            set_user(&mut shown, if had_userinfo { PLACEHOLDER } else { "" });
            self.rewrites.push((node.path.clone(), shown.into()));
        }
        Ok((with_query(&plain), credentials))
    }
}

fn set_user(url: &mut Url, user: &str) {
    url.set_password(None).and(url.set_username(user)).expect("the URL has a host");
}

pub fn check_header_names(headers: &[keys::Secret]) -> Result<()> {
    let mut seen = BTreeSet::new();
    for header in headers {
        let name = header_name(header, header.key())?.to_lowercase();
        header.ensure(!FRAMING_HEADERS.contains(&name.as_str()), "is set for you: remove it")?;
        header.ensure(seen.insert(name), "is given twice, as case does not matter: keep one")?;
    }
    Ok(())
}
