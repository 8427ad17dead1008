use common::{ExposeSecret, SecretPlace, Secrets};
use tokenstorm_profile::read_secrets;

use crate::*;

const SECRET: &str = "hunter2";

#[test]
fn written_secrets_are_sent_but_not_stored() {
    let header = |name: &str| SecretPlace::Header(name.into());
    for (lines, place, value) in [
        ("api_key = ' hunter2 '", SecretPlace::ApiKey, SECRET),
        ("[request]\napi_key = 'hunter2'", SecretPlace::ApiKey, SECRET),
        ("region.eu.url = 'http://me:hunter2%40@127.0.0.1'", SecretPlace::BasicAuth, "me:hunter2@"),
        (
            "region.eu.url = 'http://127.0.0.1?a=1&key=hunter2'",
            SecretPlace::Query("key".into()),
            SECRET,
        ),
        ("query.sig = 'hunter2'", SecretPlace::Query("sig".into()), SECRET),
        ("proxy = 'http://me:hunter2@127.0.0.1:3128'", SecretPlace::ProxyAuth, "me:hunter2"),
        ("headers.Cookie = 'hunter2'", header("Cookie"), SECRET),
        ("headers.X-Odd = 'Bearer hunter2'", header("X-Odd"), "Bearer hunter2"),
        ("[telemetry]\nheaders.team = 'hunter2'", header("team"), SECRET),
    ] {
        let loaded = try_load(&with(lines), &[]).unwrap();
        let stored = format!("{loaded:?}");
        assert!(!stored.contains(SECRET), "{stored}");
        let credential = loaded.plan.credentials().next().unwrap();
        let secrets = read_secrets(&loaded.plan, &loaded.inline_secrets).unwrap();
        assert_eq!(
            (&credential.place, secrets[&credential.source.id()].expose_secret()),
            (&place, value)
        );
        assert_says(
            &error(&loaded.resolved_toml, &[]),
            "secrets are left out of a resolved profile",
        );
        assert_says(
            &read_secrets(&loaded.plan, &Secrets::new()).unwrap_err().to_string(),
            "not stored",
        );
    }
}

#[test]
fn no_error_echoes_a_secret() {
    for lines in [
        "api_key = hunter2",
        "api_key = 'hunter2",
        "api_key: hunter2",
        "api_key 'hunter2'",
        "api_kye = 'hunter2'",
        "api_key = \"\"\"\nhunter2\\q\"\"\"",
        "api_key = 'hunter2'\napi_key = 'hunter2'",
        "api_key_env = 'sk-hunter2'",
        "api_key_env = 'hf_hunter2AbCdEfGhIjKlMnOp'",
        "api_key_file = 'sk-hunter2'",
        "http2 = 1 # password: hunter2",
        "region.eu = { api_key = 'hunter2', model = 1 }",
        "region.eu = { kye = 'hunter2' }",
        "region.eu.url = 'http://me:hunter2@host:port'",
        "region.eu.url = 'http://me:a=hunter2@host:port'",
        "region.eu.url = 'me:hunter2@host'",
        "region.eu.url = 'ftp://host?key=hunter2'",
        "headers = { 'a b' = 'c', Authorization = 'hunter2' }",
        "headers = 'Authorization: hunter2'",
        "metrics_urls = ['http://me:hunter2@host']",
        "body = { api_key = 'hunter2' }",
        "body = '{\"api_key\": \"hunter2\"}'",
        "sk-hunter2 = 1",
        "[telemetry.headers]\nteam = \"hunter2\\nx\"",
    ] {
        let message = error(&with(lines), &[]);
        assert!(!message.contains(SECRET), "{message}");
    }
}

#[test]
fn no_error_echoes_a_secret_of_an_override() {
    for set in [
        "hunter2",
        "endpoint.api_kye=hunter2",
        "endpoint.api_key_env=sk-hunter2",
        "endpoint.url=ftp://me:hunter2@host",
        "endpoint.region.eu={kye='hunter2'}",
        "telemetry.headers.a b=hunter2",
    ] {
        let message = error(&with(""), &[set]);
        assert!(!message.contains(SECRET), "{message}");
    }
}

#[test]
fn a_variable_in_a_written_secret_is_not_sent_as_text() {
    for lines in ["api_key = '$OPENAI_API_KEY'", "headers.Authorization = 'Bearer ${key}'"] {
        assert_says(&error(&with(lines), &[]), "to read a variable");
    }
}

#[test]
fn files_and_variables_are_read_afresh() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines = format!(
        "api_key_file = '{}'\nheaders.X-Crate.env = 'CARGO_PKG_NAME'",
        file.path().display()
    );
    let keyed = plan(&with(&lines), &[]);
    let read = |text: &str| {
        std::fs::write(&file, text).unwrap();
        let secrets = read_secrets(&keyed, &Secrets::new())?;
        Ok::<Vec<_>, Error>(
            secrets.values().map(|secret| secret.expose_secret().to_owned()).collect(),
        )
    };
    assert_eq!(read("\u{feff}one\r\n").unwrap(), ["one", "tokenstorm-profile"]);
    assert_eq!(read("two").unwrap()[0], "two");
    assert_says(&read("\n").unwrap_err().to_string(), "is empty");
    assert_says(&read("a\nb").unwrap_err().to_string(), "on one line");
}

#[test]
fn a_variable_that_is_not_set_is_named() {
    let unset = plan(&with("api_key_env = 'TOKENSTORM_NOT_SET'"), &[]);
    let message = read_secrets(&unset, &Secrets::new()).unwrap_err().to_string();
    assert_says(&message, "variable TOKENSTORM_NOT_SET is not set");
}

#[test]
fn only_the_certificates_of_a_ca_file_are_kept() {
    let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{SECRET}\n{certificate}{SECRET}")).unwrap();
    let plan = plan(&with(&format!("ca_file = '{}'", file.path().display())), &[]);
    assert_eq!(plan.endpoints[0].connection.ca_pem.as_deref(), Some(certificate));
}

#[test]
fn a_body_or_template_with_a_secret_is_refused() {
    for fields in [
        "auth = 'Bearer sk-hunter2'",
        "access_key = 'hunter2'",
        "credentials = { user = 'me', value = 'hunter2' }",
        "extra = [{ value = 'Bearer hunter2' }]",
        "note = 'use sk-hunter2 here'",
        "note = 'hf_hunter2AbCdEfGhIjKlMnOp'",
        "user_id = 'sk-hunter2AbCdEfGhIjKlMnOp'",
        "store = 'postgres://me:hunter2@127.0.0.1/db'",
    ] {
        let template = format!("custom.template = {{ q = '{{{{prompt}}}}', {fields} }}");
        for lines in [
            format!("body = {{ {fields} }}"),
            format!("[request]\nbody = {{ {fields} }}"),
            format!("api = 'custom'\ncustom.text_pointer = '/text'\n{template}"),
        ] {
            let message = error(&with(&lines), &[]);
            assert_says(&message, "looks like a secret");
            assert!(!message.contains(SECRET), "{message}");
        }
    }
}

#[test]
fn ordinary_body_fields_are_not_secrets() {
    let body = serde_json::json!({
        "stop_token_ids": [1], "min_tokens": 5, "stop_token": "</s>", "prompt_cache_key": "faq",
        "author": "me", "keywords": ["sk-learn"], "vector_store_ids": ["vs_0123456789abcdef01234567"],
        "tools": [{
            "name": "getCurrentWeatherForecast", "description": "Bearer bonds, as of 2024",
            "parameters": { "properties": { "api_key": { "type": "string" } } },
        }],
    });
    let plan = plan(&with(&format!("body = '{body}'")), &[]);
    assert_eq!(Some(&plan.endpoints[0].body), body.as_object());
}

#[test]
fn a_placeholder_under_a_secret_name_is_not_a_secret() {
    let template = "custom.template = { search_key = '{{prompt}}', max_tokens = '{{max_tokens}}' }";
    try_load(&with(&format!("api = 'custom'\ncustom.text_pointer = '/t'\n{template}")), &[])
        .unwrap();
}

#[test]
fn an_override_cannot_send_the_profiles_secret_to_another_origin() {
    let [url, region, proxy, collector] =
        ["endpoint.url", "endpoint.region.eu.url", "endpoint.proxy", "telemetry.otlp_endpoint"];
    for (lines, moved, secret) in [
        ("api_key = 'hunter2'", url, "endpoint.api_key"),
        ("api_key_env = 'KEY'", region, "endpoint.api_key_env"),
        ("region.eu.api_key = 'hunter2'", url, "endpoint.region.eu.api_key"),
        ("headers.Cookie = 'hunter2'", url, "endpoint.headers.Cookie"),
        ("query.sig = 'hunter2'", url, "endpoint.query.sig"),
        ("basic_auth = 'me:hunter2'", url, "endpoint.basic_auth"),
        ("[request]\napi_key = 'hunter2'", url, "request.api_key"),
        (
            "proxy = 'http://127.0.0.1:8000'\nproxy_auth = 'me:hunter2'",
            proxy,
            "endpoint.proxy_auth",
        ),
        (
            "[telemetry]\notlp_endpoint = 'http://127.0.0.1:8000'\nheaders.auth = 'hunter2'",
            collector,
            "telemetry.headers.auth",
        ),
    ] {
        let (text, away) = (with(lines), format!("{moved}=http://127.0.0.1:9000"));
        let message = error(&text, &[&away]);
        assert_says(&message, "is for http://127.0.0.1:8000, and the flags would send it to");
        assert_says(&message, &format!("--set {secret}=unset"));
        assert!(!message.contains(SECRET), "{message}");

        let same_origin = plan(&text, &[&format!("{moved}=http://127.0.0.1:8000/v2")]);
        let origins = tokenstorm_profile::origins(&same_origin).into_values().flatten();
        assert_eq!(Vec::from_iter(origins), ["http://127.0.0.1:8000"]);
        assert_eq!(plan(&text, &[&away, &format!("{secret}=unset")]).credentials().count(), 0);
        assert_ne!(plan(&text, &[&away, &format!("{secret}=KEY")]).credentials().count(), 0);
    }
}

#[test]
fn a_profile_with_no_url_gives_its_key_to_the_url_of_the_flags() {
    let text = format!("[endpoint]\nmodel = 'sim'\napi_key_env = 'KEY'\n{LOAD}");
    assert_eq!(plan(&text, &["endpoint.url=http://127.0.0.1:9000"]).credentials().count(), 1);
}

#[test]
fn removing_an_endpoint_leaves_each_other_key_with_its_own() {
    let endpoints = [1, 2, 3].map(|port| {
        format!(
            "[[endpoint]]\nurl = 'http://127.0.0.1:{port}'\nmodel = 'm'\napi_key_env = 'K{port}'\n"
        )
    });
    let text = endpoints.concat() + LOAD;
    assert_eq!(plan(&text, &["endpoint.0=unset"]).credentials().count(), 2);
    let moved = error(&text, &["endpoint.0=unset", "endpoint.0.url=http://127.0.0.1:1"]);
    assert_says(&moved, "is for http://127.0.0.1:2");
}
