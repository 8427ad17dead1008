use crate::servers::gauges::Gauges;
use crate::servers::page::{Filter, Page};

fn read(page: &str) -> Option<[Option<f64>; 3]> {
    let gauges = Gauges::read(&Page::parse(page, &Filter::default()));
    gauges.map(|gauges| [gauges.queued, gauges.running, gauges.kv_cache_use])
}

#[test]
fn each_servers_gauges_are_read() {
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

#[test]
fn sglangs_shards_count_once_and_its_replicas_add_up() {
    for other_ranks in [0.0, 1.0] {
        let mut page = String::new();
        for rank in 0..16 {
            let (replica, share) = (rank / 8, if rank % 8 == 0 { 1.0 } else { other_ranks });
            let labels = format!(
                r#"dp_rank="{replica}",model_name="a\",b\\",moe_ep_rank="{rank}",pp_rank="{}",tp_rank="{rank}""#,
                rank % 2
            );
            for (name, priority, value) in [
                ("num_queue_reqs", "", 3.0),
                ("num_queue_reqs", "7", 2.0),
                ("num_running_reqs", "", 10.0),
                ("token_usage", "", 0.25 + 0.5 * f64::from(replica)),
            ] {
                page += &format!(
                    "sglang:{name}{{{labels},priority=\"{priority}\"}} {}\n",
                    value * share
                );
            }
        }
        assert_eq!(read(&page), Some([Some(6.0), Some(20.0), Some(0.5)]));
    }
}

#[test]
fn tensorrt_llm_and_nim_are_read() {
    let serve = r#"trtllm_num_requests_waiting{engine_type="pytorch",model_name="a"} 1.0
trtllm_num_requests_running{engine_type="pytorch",model_name="a"} 2.0
trtllm_kv_cache_utilization{engine_type="pytorch",model_name="a"} 0.3"#;
    let triton = r#"nv_trt_llm_request_metrics{model="a",request_type="max",version="1"} 512
nv_trt_llm_request_metrics{model="a",request_type="waiting",version="1"} 1
nv_trt_llm_request_metrics{model="a",request_type="scheduled",version="1"} 2
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="used",model="a",version="1"} 900
nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction",model="a",version="1"} 0.3"#;
    let nim = "num_requests_waiting 1\nnum_requests_running 2\ngpu_cache_usage_perc 0.3";
    for page in [serve, triton, nim] {
        assert_eq!(read(page), Some([Some(1.0), Some(2.0), Some(0.3)]), "{page}");
    }
}

#[test]
fn dynamos_queued_requests_are_not_running_too() {
    let frontend = r#"dynamo_frontend_queued_requests{model="a"} 6
dynamo_frontend_active_requests{model="a"} 8
dynamo_frontend_inflight_requests{model="a"} 8"#;
    assert_eq!(read(frontend), Some([Some(6.0), Some(2.0), None]));
    let worker = r#"dynamo_component_gpu_cache_usage_percent{dp_rank="0",model="a"} 0.3"#;
    assert_eq!(read(worker), Some([None, None, Some(0.3)]));
}
