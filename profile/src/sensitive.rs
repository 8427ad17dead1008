//! Telling what may be a secret. These err toward hiding.

use std::sync::LazyLock;

use regex::Regex;

/// Stands for a secret in a resolved profile.
pub const PLACEHOLDER: &str = "REDACTED";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a valid constant")
}

/// Whether a header, query parameter or key of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        pattern("auth|key|token|secret|cookie|signature|passw|credential|jwt|^(sig|code|pwd|pass)$")
    });
    let harmless = ["tokens", "tokenizer", "first_token", "rejected_key"];
    let name = harmless.iter().fold(name.to_lowercase(), |name, word| name.replace(word, "_"));
    SECRET.is_match(&name)
}

/// Where the first word that looks like a generated key starts.
pub fn find_key(text: &str) -> Option<usize> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\bsk-|\b(?i:bearer) |\bAIza|[A-Za-z0-9_-]*[A-Za-z0-9]{20}[A-Za-z0-9]*")
    });
    let is_a_word = |found: &str| {
        found.len() >= 20
            && (found.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
                || found.bytes().all(|byte| byte.is_ascii_digit()))
    };
    KEY.find_iter(text).find(|found| !is_a_word(found.as_str())).map(|found| found.start())
}

/// A name that the user wrote, fit to be quoted in a message.
pub fn quotable(name: &str) -> &str {
    if name.len() > 100 || find_key(name).is_some() { "…" } else { name }
}

/// Where the first secret on a line may start.
fn find_secret(line: &str) -> Option<usize> {
    static ASSIGNMENT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"([A-Za-z0-9_.-]+)["']?\s*[=:]\s*|([A-Za-z0-9_.-]+)\s+"#));
    static USERINFO: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?:://|=\s*["']?)([^\s=]*@)|://([^"]*@)"#));
    let named = ASSIGNMENT.captures_iter(line).find_map(|found| {
        let name = found.get(1).or(found.get(2))?.as_str();
        (is_secret_name(name) || name.ends_with("headers")).then(|| found.get_match().end())
    });
    let userinfo = USERINFO.captures(line).and_then(|found| {
        let address = found.get(1).or(found.get(2))?;
        Some(address.start() + address.as_str().find("://").map_or(0, |scheme| scheme + 3))
    });
    [named, userinfo, find_key(line)].into_iter().flatten().min()
}

/// How much of `line`, which follows the text `earlier`, is safe to show.
pub fn safe_length(earlier: &str, line: &str, hide_value: bool) -> usize {
    let assigns = |line: &str| line.contains('=') || line.trim_start().starts_with('[');
    let continues_a_secret = !assigns(line)
        && earlier.lines().rfind(|line| assigns(line)).and_then(find_secret).is_some();
    if continues_a_secret {
        return 0;
    }
    let first_text = line.find('=').filter(|_| hide_value).and_then(|equals| {
        let is_number = line[equals + 1..].trim().parse::<f64>().is_ok();
        let is_table = line[equals + 1..].trim_start().starts_with('{');
        let from = if is_table { line[equals..].find(['"', '\''])? } else { 1 };
        (!is_number).then_some(equals + from)
    });
    find_secret(line).into_iter().chain(first_text).min().unwrap_or(line.len())
}
