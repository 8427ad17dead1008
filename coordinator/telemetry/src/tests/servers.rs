use std::sync::{Arc, Mutex};

use axum::response::Redirect;
use axum::routing::get;
use tokio::net::TcpListener;

use super::*;
use crate::servers::sample_of;

#[test]
fn each_servers_gauges_are_read() {
    let read = |page| {
        sample_of(page, EndpointId(0), 0)
            .map(|sample| [sample.queued, sample.running, sample.kv_cache_use])
    };
    let vllm = r#"# HELP vllm:num_requests_waiting 9
vllm:num_requests_waiting{engine="0",model_name="a} 7"} 3.0
vllm:num_requests_waiting{engine="1",model_name="a"} 1e1 1700000000
vllm:num_requests_waiting_by_reason{reason="capacity"} 13
vllm:num_requests_running{engine="0"} NaN
vllm:gpu_cache_usage_perc{engine="0"} 0.9
vllm:kv_cache_usage_perc{engine="0"} 0.25
vllm:kv_cache_usage_perc{engine="1"} 0.75"#;
    assert_eq!(read(vllm), Some([Some(13.0), None, Some(0.5)]));
    let sglang = "sglang:num_queue_reqs 1\nsglang:num_running_reqs 2\nsglang:token_usage 0.3\n";
    assert_eq!(read(sglang), Some([Some(1.0), Some(2.0), Some(0.3)]));
    let llama = "llamacpp:requests_deferred 1\r\nllamacpp:requests_processing 2\r\n";
    for page in [llama, "tgi_queue_size 1\ntgi_batch_current_size 2"] {
        assert_eq!(read(page), Some([Some(1.0), Some(2.0), None]));
    }
    assert_eq!(read("<html> 1 </html>\nprocess_open_fds 12"), None);
}

#[tokio::test]
async fn a_stalled_huge_or_moved_page_gives_nothing_and_holds_up_no_other() {
    let router = axum::Router::new()
        .route("/stalled", get(std::future::pending::<()>))
        .route("/huge", get(async || format!("tgi_queue_size 1\n{}", "#".repeat(9 << 20))))
        .route("/moved", get(async || Redirect::temporary("/good")))
        .route("/good", get(async || "tgi_queue_size 4"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    let mut plan = spec().plan;
    let urls = ["stalled", "huge", "moved", "good"].map(|path| format!("http://{address}/{path}"));
    plan.endpoints.push(Endpoint { metrics_urls: urls.into(), ..Endpoint::default() });
    let seen = Arc::new(Mutex::new(Vec::new()));
    let list = seen.clone();
    tokio::spawn(crate::scrape_servers(plan.into(), move |sample| {
        list.lock().unwrap().push((sample.endpoint, sample.replica, sample.queued));
    }));
    eventually(async || seen.lock().unwrap().len() >= 2).await;
    assert_eq!(seen.lock().unwrap()[..2], [(EndpointId(1), 3, Some(4.0)); 2]);
}
