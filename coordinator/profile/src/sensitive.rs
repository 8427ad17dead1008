//! Guesses at what may be a secret. When in doubt, they treat it as one.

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

/// As [`is_secret_name`], for a field of a body, where ordinary names share words with secret ones.
pub fn is_secret_field(name: &str) -> bool {
    static ORDINARY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)(cache|sort|routing|partition|idempotency|input|output)[_-]?key|keyword",
            r"|(stop|eos|bos|pad|start|end)[_-]?token|token_(ids|limit|budget|count)|tokeniz",
            r"|author(s|_|$)|thought_?signature|^code$",
        ))
    });
    is_secret_name(&ORDINARY.replace_all(name, "_"))
}

/// The place of a command's first word that is a secret itself, not a secret's name or file.
pub fn find_secret_argument(words: &[String]) -> Option<usize> {
    static WRITTEN: LazyLock<Regex> = LazyLock::new(|| {
        let names =
            r"(password|passwd|client[_-]?secret|secret[_-]?(access[_-]?)?key|api[_-]?key|token)";
        pattern(&format!(r#"(?i)({names}"?[=:] ?"?|^--?[a-z-]*{names} )[^\s@$/~.-]"#))
    });
    (0..words.len()).find(|&place| {
        let (word, with_its_flag) =
            (&words[place], words[place.saturating_sub(1)..=place].join(" "));
        WRITTEN.is_match(&with_its_flag) || (!word.starts_with(['/', '.']) && holds_key("", word))
    })
}

/// Whether the text of a body's field has a key in it. Prose, names, ids and inline files have none.
pub fn holds_key(name: &str, text: &str) -> bool {
    static CERTAIN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?i:bearer) \S+$|\b(sk-|AIza)[A-Za-z0-9_-]{16}|://[^/\s:@]*:[^/\s@]+@")
    });
    static GENERATED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i:(^|[_-])ids?|cached_?content|cache_?(key|salt)|thought_?signature|^data)$|Ids?$",
        )
    });
    let is_key = |word: &str| {
        find_key(word).is_some_and(|at| {
            let mut key = word[at..]
                .bytes()
                .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
            key.any(|byte| byte.is_ascii_digit())
        })
    };
    let may_be_generated = GENERATED.is_match(name) || text.starts_with("data:");
    CERTAIN.is_match(text) || !may_be_generated && text.split_whitespace().any(is_key)
}

/// A name that the user wrote, or an ellipsis if it is too long or may be a key.
pub fn redact_name(name: &str) -> &str {
    if name.len() > 100 || find_key(name).is_some() { "…" } else { name }
}

/// Where the first secret on a line may start.
fn find_secret(line: &str) -> Option<usize> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([A-Za-z0-9_.-]+)["']?[\s=:]*"#));
    let named = NAME.captures_iter(line).find_map(|found| {
        let holds_secrets = |name: &str| is_secret_name(name) || name == "headers";
        found[1].split('.').any(holds_secrets).then(|| found.get_match().end())
    });
    let userinfo = line.rfind('@').map(|at| {
        let scheme_end = line[..at].find("://").map(|scheme| scheme + "://".len());
        scheme_end.or(line[..at].find('=').map(|equals| equals + 1)).unwrap_or(0)
    });
    [named, userinfo, find_key(line)].into_iter().flatten().min()
}

/// How much of `line`, which follows the text `earlier`, is safe to show.
pub fn safe_length(earlier: &str, line: &str, hide_value: bool) -> usize {
    let is_header = |line: &&str| line.trim_start().starts_with('[');
    let assigns = |line: &&str| line.contains('=') || is_header(line);
    let is_secret = |line: Option<&str>| line.and_then(find_secret).is_some();
    if !assigns(&line) && is_secret(earlier.lines().rfind(assigns)) {
        return 0;
    }
    let hide_value = hide_value || is_secret(earlier.lines().rfind(is_header));
    let value = line.split_once('=').filter(|_| hide_value).and_then(|(_, value)| {
        let value = value.trim_start();
        let shown = if value.starts_with('{') { value.find(['"', '\''])? } else { 0 };
        value.trim_end().parse::<f32>().is_err().then(|| line.len() - value.len() + shown)
    });
    find_secret(line).into_iter().chain(value).min().unwrap_or(line.len())
}
