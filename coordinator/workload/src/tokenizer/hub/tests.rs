use super::*;
use crate::hub::testing::{COMMIT, Home, OFFLINE, Server, reply};

const JSON: &str = r#"{"version": "1.0", "added_tokens": [],
    "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}"#;
const SHARED: &str = ".cache/huggingface/hub/models--a--b";

fn found() -> String {
    reply(200, &format!("x-repo-commit: {COMMIT}"), JSON)
}

impl Home {
    /// The file's text, or the error's.
    fn get(&self, model: &str, variables: &[(&str, &str)]) -> String {
        let json = self.with_hub(variables, |hub| tokenizer_json(hub, model));
        json.map_or_else(|error| error.to_string(), |json| String::from_utf8(json).unwrap())
    }
}

#[test]
fn only_a_real_tokenizer_is_cached_and_other_tools_can_find_it() {
    let (home, hub) =
        (Home::with(&[]), Server::start(vec![reply(200, "x-repo-commit: a", "<html>"), found()]));
    assert!(home.get("a/b", &[hub.endpoint()]).contains("not a usable"));
    assert!(home.get("a/b", &[hub.endpoint(), OFFLINE]).contains("HF_HUB_OFFLINE"));
    assert_eq!(home.get("a/b", &[hub.endpoint()]), JSON);
    assert_eq!(hub.requests.recv().unwrap()[0], "GET /a/b/resolve/main/tokenizer.json HTTP/1.1");
    assert_eq!(home.read(&format!("{SHARED}/refs/main")), COMMIT);
    assert_eq!(home.read(&format!("{SHARED}/snapshots/{COMMIT}/tokenizer.json")), JSON);
    assert_eq!(home.get("a/b", &[]), JSON);
}

#[test]
fn the_variables_say_where_the_shared_cache_is() {
    for (root, variable) in [
        (".cache/huggingface/hub", ("HF_HOME", "")),
        ("xdg/huggingface/hub", ("XDG_CACHE_HOME", "~/xdg")),
        ("hf/hub", ("HF_HOME", "~/hf")),
        ("models", ("HF_HUB_CACHE", "~/models")),
    ] {
        let home = Home::with(&[
            (&format!("{root}/models--a--b/refs/v2"), COMMIT),
            (&format!("{root}/models--a--b/snapshots/{COMMIT}/tokenizer.json"), JSON),
        ]);
        assert_eq!(home.get("a/b@v2", &[variable, OFFLINE]), JSON, "{root}");
        assert_eq!(home.get(&format!("a/b@{COMMIT}"), &[variable, OFFLINE]), JSON);
        assert!(home.get("a/b", &[variable, OFFLINE]).contains("not in the cache"));
    }
}

#[test]
fn a_mirror_may_name_the_commit_only_in_reply_to_a_head() {
    let (home, hub) = (Home::with(&[]), Server::start(vec![reply(200, "a: b", JSON), found()]));
    assert_eq!(home.get("a/b", &[hub.endpoint()]), JSON);
    assert!(hub.requests.try_iter().last().unwrap()[0].starts_with("HEAD /a/b/resolve/main/"));
    assert_eq!(home.read(&format!("{SHARED}/refs/main")), COMMIT);
}

#[test]
fn a_ref_is_never_moved_and_our_own_cache_stands_in() {
    let (main, earlier) = (format!("{SHARED}/refs/main"), "f".repeat(40));
    let (home, hub) = (Home::with(&[(&main, &earlier)]), Server::start(vec![found()]));
    assert_eq!(home.get("a/b", &[hub.endpoint()]), JSON);
    assert_eq!(home.read(&main), earlier);
    assert_eq!(home.read(".cache/tokenstorm/tokenizers/a/b/tokenizer.json"), JSON);
    assert_eq!(home.get("a/b", &[OFFLINE]), JSON);
}

#[test]
fn a_revision_is_asked_for_and_cached_apart_even_if_the_commit_is_no_commit() {
    let hub = Server::start(vec![reply(200, "x-repo-commit: ../../up", JSON)]);
    let home = Home::with(&[]);
    assert_eq!(home.get("a/b@refs/pr/1", &[hub.endpoint()]), JSON);
    assert!(
        hub.requests.recv().unwrap()[0].contains(" /a/b/resolve/refs%2Fpr%2F1/tokenizer.json ")
    );
    assert_eq!(home.get("a/b@refs/pr/1", &[OFFLINE]), JSON);
    assert!(home.get("a/b", &[OFFLINE]).contains("not in the cache"));
    assert!(!home.0.path().join(".cache/huggingface").exists());
}

#[test]
fn the_token_is_the_variables_or_else_the_logins() {
    let home = Home::with(&[(".cache/huggingface/token", "hf_login\n"), ("hf/token", "hf_moved")]);
    for (variable, token) in [
        (("HF_TOKEN", ""), Some("hf_login")),
        (("HF_TOKEN", "hf_given"), Some("hf_given")),
        (("HF_HOME", "~/hf"), Some("hf_moved")),
        (("HF_TOKEN_PATH", "~/hf/token"), Some("hf_moved")),
        (("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True"), None),
    ] {
        let hub = Server::start(vec![reply(401, "a: b", "hf_login is not valid")]);
        let error = home.get("a/b", &[hub.endpoint(), variable]);
        assert_eq!(hub.tokens(), [token.map(String::from)]);
        assert!(error.contains("401") && !error.contains("hf_"), "{error}");
        assert_eq!(error.contains("set HF_TOKEN"), token.is_none());
    }
}

#[test]
fn the_token_follows_a_redirect_only_within_the_hub() {
    let storage = Server::start(vec![reply(302, "location: /b", ""), reply(200, "a: b", JSON)]);
    let away = format!("location: {}\r\nx-repo-commit: {COMMIT}", storage.url);
    let hub = Server::start(vec![reply(307, "location: /renamed", ""), reply(302, &away, "")]);
    let home = Home::with(&[]);
    assert_eq!(home.get("a/b", &[hub.endpoint(), ("HF_TOKEN", "hf_given")]), JSON);
    assert_eq!(hub.tokens(), [Some("hf_given".into()), Some("hf_given".into())]);
    assert_eq!(storage.tokens(), [None, None]);
    assert_eq!(home.read(&format!("{SHARED}/refs/main")), COMMIT);
}

#[test]
fn a_bad_name_revision_or_endpoint_is_named() {
    let hub = Server::start(vec![reply(404, "x-error-code: RevisionNotFound", "")]);
    let home = Home::with(&[]);
    assert!(home.get("a/b@v9", &[hub.endpoint()]).contains("no such revision"));
    assert!(home.get("a/b", &[("HF_ENDPOINT", "mirror:80")]).contains("HF_ENDPOINT must be"));
    for name in ["a/b@", "a/b@../up", "a/b/c", "../b"] {
        assert!(home.get(name, &[]).contains("owner/model"), "{name}");
    }
}
