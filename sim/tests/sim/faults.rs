use serde_json::json;
use tokenstorm_sim::{Fault, FaultRule, Settings, start};

use crate::{chat, until};

#[tokio::test]
async fn faults_can_be_switched_while_running() {
    let server = start(Settings::instant()).await.unwrap();
    for (rules, failed) in [(vec![FaultRule::new(Fault::ServerError, 0.5)], 5), (vec![], 5)] {
        server.set_faults(rules);
        for _ in 0..10 {
            chat(&server, json!({})).send().await.unwrap().bytes().await.unwrap();
        }
        assert_eq!(server.truth().failed, failed);
    }
    assert_eq!(server.truth().completed, 15);
}

#[tokio::test]
async fn each_finite_fault_shows_in_the_reply() {
    let server = start(Settings::instant()).await.unwrap();
    for (fault, status, present, absent) in [
        ("503", 503, "overloaded", "river"),
        ("redirect", 307, "", "river"),
        ("html", 200, "<html>", "data:"),
        ("empty", 200, "", "data:"),
        ("error-before-text", 200, "server_error", r#""The""#),
        ("error-after-text", 200, "river", "runs"),
        ("cut", 200, "river", "[DONE]"),
        ("ignore-limit", 200, r#""completion_tokens":32"#, "length"),
        ("no-usage", 200, "[DONE]", "usage"),
        ("no-text", 200, r#""completion_tokens":8"#, "river"),
        ("content-filter", 200, "content_filter", "runs"),
    ] {
        let response = chat(&server, json!({})).header("x-sim-fault", fault).send().await.unwrap();
        assert_eq!(response.status(), status, "{fault}");
        let text = response.text().await.unwrap();
        assert!(text.contains(present) && !text.contains(absent), "{fault}: {text}");
    }
}

#[tokio::test]
async fn a_reset_breaks_the_connection() {
    let server = start(Settings::instant()).await.unwrap();
    let reset = chat(&server, json!({})).header("x-sim-fault", "reset");
    assert!(async { reset.send().await?.text().await }.await.is_err());
}

#[tokio::test]
async fn endless_faults_last_until_the_client_leaves() {
    let server = start(Settings::instant()).await.unwrap();
    for (fault, sign) in
        [("drip-keepalives", ": keep-alive"), ("drip-tokens", " stone"), ("endless-line", "xxxx")]
    {
        let mut stream =
            chat(&server, json!({})).header("x-sim-fault", fault).send().await.unwrap();
        while !String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap()).contains(sign) {}
    }
    until(|| server.truth().aborted == 3).await;
}

#[tokio::test]
async fn dropping_the_server_ends_its_streams() {
    let server = start(Settings::instant()).await.unwrap();
    let stream = chat(&server, json!({})).header("x-sim-fault", "stall-before-text").send().await;
    drop(server);
    assert!(stream.unwrap().text().await.is_err());
}
