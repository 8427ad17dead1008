//! From the URL that a user gave to the one that is requested.

use url::Url;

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
