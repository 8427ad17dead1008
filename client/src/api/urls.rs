//! From the URL that a user gave to the one that is requested.

use url::{Host, Url};

/// A path that ends in one of these already names an operation.
const OPERATIONS: [&str; 7] = [
    "/completions",
    "/responses",
    "/embeddings",
    "/messages",
    "/invocations",
    ":rawPredict",
    ":streamRawPredict",
];

/// A host with no scheme gets `https`, unless it looks like a machine on a private network.
pub fn base_url(text: &str) -> Result<Url, String> {
    let parse =
        |text: &str| Url::parse(text).map_err(|error| format!("its URL is invalid: {error}"));
    let text = text.trim();
    let mut url = if text.contains("://") {
        parse(text)?
    } else {
        let plain = parse(&format!("http://{text}"))?;
        let is_public = matches!(plain.host(), Some(Host::Domain(name)) if name.contains('.'));
        let secure = parse(&format!("https://{text}"))?;
        let is_secure = secure.port().is_none() && (is_public || plain.port().is_some());
        if is_secure { secure } else { plain }
    };
    if !matches!(url.scheme(), "http" | "https") {
        return Err("its URL must start with http:// or https://".into());
    }
    url.set_fragment(None);
    // These fail only for a URL with no host, which an HTTP one cannot be.
    let _ = (url.set_username(""), url.set_password(None));
    Ok(url)
}

/// The path without a closing slash.
pub fn path_of(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

/// Adds `operation` to a base URL. A bare host gets `/v1` first.
pub fn complete(url: &mut Url, operation: &str) {
    let path = match path_of(url) {
        path if names_operation(path) => path.into(),
        "" => format!("/v1{operation}"),
        path => format!("{path}{operation}"),
    };
    url.set_path(&path);
}

pub fn names_operation(path: &str) -> bool {
    OPERATIONS.iter().any(|operation| path.ends_with(operation))
}

pub fn has_parameter(url: &Url, name: &str) -> bool {
    url.query_pairs().any(|(key, _)| key == name)
}
