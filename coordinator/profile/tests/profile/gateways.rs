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
        ("api_key_command = ['curl', '-d', 'client_secret=hunter2']", "looks like a secret"),
        ("api_key_command = ['az', 'login', '--password', 'hunter2']", "looks like a secret"),
        ("query.s = '{{session}}'", "only in a header or a body"),
        ("client_cert_file = 'data/prices.json'", "must be a PEM file"),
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
        "headers = { X-SMG-Routing-Key = 'load-{{session}}', X-Session-Key = 'u-{{request}}' }";
    assert_eq!(plan(&with(headers), &[]).endpoints[0].headers.len(), 2);
}

#[test]
fn another_model_needs_both_of_its_rates() {
    let profile = with("price = { input = 3, output = 15 }");
    for partial in ["endpoint.price.cached=0.3", "endpoint.price.input=60"] {
        assert_says(&error(&profile, &["endpoint.model=big", partial]), "give its price too");
    }
    plan(&profile, &["endpoint.model=big", "endpoint.price.input=60", "endpoint.price.output=300"]);
}

#[test]
fn removing_an_endpoint_does_not_approve_the_next_one_s_command() {
    let second = format!("[[endpoint]]\nurl = 'http://127.0.0.1'\nmodel = 'm'\n{COMMAND}");
    let profile = with(&second).replacen("[endpoint]", "[[endpoint]]", 1);
    let overrides = ["endpoint.0.api_key_command=unset", "endpoint.0=unset"];
    assert!(try_load(&profile, &overrides).unwrap().has_own_command);
}

#[test]
fn flags_overrule_what_a_profile_s_types_say() {
    let profile = with(
        "price = { input = 1, output = 2, cached = 0.1 }\nheaders.x-team = 'old'\n\
         [[request]]\nslo.ttft.p50 = '5s'\nheaders.X-TEAM = 'old'",
    );
    let flags = tokenstorm_profile::Quick {
        slo: vec!["ttft.p50=10ms".into()],
        header: vec!["X-Team: new".into()],
        price_per_hour: Some(2.0),
        ..Default::default()
    };
    let overrides = flags.overrides().unwrap();
    let plan = plan(&profile, &Vec::from_iter(overrides.iter().map(String::as_str)));
    assert_eq!(plan.requests[0].slo.latencies[0].limit, common::Micros::from_millis(10));
    assert_eq!(
        Vec::from_iter(plan.endpoints[0].headers.values().chain(plan.requests[0].headers.values())),
        ["new"]
    );
}
