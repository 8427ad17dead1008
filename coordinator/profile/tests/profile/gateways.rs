use common::SecretPlace;

use super::*;

const COMMAND: &str = "api_key_command = ['print-token', '--quiet']";

#[test]
fn a_region_has_its_own_proxy_and_headers_and_not_the_endpoint_s_password() {
    let profile = with(
        "proxy = 'http://me:hunter2@main:3128'\nheaders = { X-Team = 'a', X-Api-Key = 'hunter2' }\n\
         region.eu = { proxy = 'socks5h://eu:1080', headers = { x-api-key = { env = 'EU_KEY' } } }\n\
         region.us = { proxy = 'none', insecure = true }\nregion.ap = { model = 'other' }",
    );
    let endpoint = plan(&profile, &[]).endpoints.remove(0);
    let reach = |region| {
        let (connection, credentials) =
            (endpoint.connection(region), &endpoint.target(region).credentials);
        let has_login = credentials.iter().any(|it| it.place == SecretPlace::ProxyAuth);
        (
            connection.proxy.as_deref(),
            has_login,
            connection.ignores_proxy_variables,
            connection.insecure,
        )
    };
    assert_eq!(reach("ap"), (Some("http://main:3128/"), true, false, false));
    assert_eq!(reach("eu"), (Some("socks5h://eu:1080"), false, false, false));
    assert_eq!(reach("us"), (None, false, true, true));
    let sources: Vec<_> =
        endpoint.target("eu").credentials.iter().map(|it| it.source.id()).collect();
    assert_eq!(sources, ["variable EU_KEY"]);
}

#[test]
fn only_a_command_that_the_user_gave_is_not_the_file_s_own() {
    let is_own = |lines: &str, overrides: &[&str]| {
        try_load(&with(lines), overrides).unwrap().has_own_command
    };
    assert!(is_own(COMMAND, &[]));
    assert!(is_own(&format!("[[request]]\n{COMMAND}"), &["endpoint.api_key_command=['mine']"]));
    assert!(is_own(&format!("region.eu.{COMMAND}"), &["endpoint.model=other"]));
    assert!(!is_own(COMMAND, &["endpoint.api_key_command=['print-token', '--quiet']"]));
    assert!(!is_own(COMMAND, &["endpoint.api_key_env=KEY"]));
    assert!(!is_own("", &["endpoint.api_key_command=['mine']"]));
}

#[test]
fn mistakes_are_named() {
    for (lines, expected) in [
        ("api_key_command = 'gcloud auth print-access-token'", "without a shell"),
        ("api_key_command = ['echo', 'sk-0123456789abcdefghij']", "looks like a secret"),
        ("headers.X-Session-ID = '{{sesion}}'", "unknown placeholder"),
        ("headers.Authorization = 'Bearer {{session}}'", "cannot hold a placeholder"),
        ("client_key_file = 'data/prices.json'", "needs `client_cert_file`"),
        ("proxy = 'ftp://proxy'", "socks5://"),
    ] {
        assert_says(&error(&with(lines), &[]), expected);
    }
}

#[test]
fn an_id_is_no_secret_whatever_its_header_is_called() {
    let headers =
        "headers = { X-SMG-Routing-Key = 'load-{{session}}', X-Client-Token = '{{request}}' }";
    assert_eq!(plan(&with(headers), &[]).endpoints[0].headers.len(), 2);
}
