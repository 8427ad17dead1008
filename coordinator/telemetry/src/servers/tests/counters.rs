use common::ServerTotal::*;

use super::*;

/// Two engines, the second of which has done twice as much.
fn vllm(work: u32) -> String {
    let of_engine = |engine: u32| {
        let line = |(name, each): (&str, u32)| {
            let value = work * each * (engine + 1);
            format!("vllm:{name}{{engine=\"{engine}\",model_name=\"m\"}} {value}.0\n")
        };
        [
            ("prefix_cache_queries_total", 100),
            ("prefix_cache_hits_total", 40),
            ("prefix_cache_hits_created", 99),
            ("num_preemptions_total", 1),
            ("spec_decode_num_drafts_total", 2),
            ("spec_decode_num_draft_tokens_total", 8),
            ("spec_decode_num_accepted_tokens_total", 5),
            ("time_to_first_token_seconds_sum", 3),
            ("time_to_first_token_seconds_count", 30),
        ]
        .map(line)
        .concat()
    };
    of_engine(0) + &of_engine(1)
}

#[test]
fn engines_add_up_from_the_first_reading_and_across_a_failed_one() {
    let samples = read_all(Reader::engine(), "", &[vllm(50), vllm(51), String::new(), vllm(60)]);
    let totals = [CacheQueries, CacheHits, Preemptions, Drafts, DraftTokens, AcceptedTokens];
    assert_eq!(last(&samples, totals), [3000.0, 1200.0, 30.0, 60.0, 240.0, 150.0].map(Some));
    assert_eq!(last(&samples, [TtftSeconds, Ttfts, Itls]), [Some(90.0), Some(900.0), None]);
    let one = read_all(Reader::engine(), "#engine=1", &[vllm(50), vllm(60)]);
    assert_eq!(last(&one, [Preemptions]), [Some(20.0)]);
}

#[test]
fn a_restart_is_counted_and_takes_nothing_away() {
    let samples = read_all(Reader::engine(), "", &[vllm(50), vllm(52), vllm(0), vllm(5)]);
    assert_eq!(last(&samples, [Preemptions, Resets]), [Some(21.0), Some(1.0)]);
}

#[test]
fn sglangs_shards_count_once_and_a_series_that_appears_counts_from_zero() {
    let page = |modes: &[(&str, u32)]| {
        let mut page = "sglang:num_running_reqs 1\nsglang:prompt_tokens_total 999\n".to_owned();
        for (rank, (mode, value)) in (0..4).flat_map(|rank| modes.iter().map(move |it| (rank, it)))
        {
            let labels = format!("dp_rank=\"{}\",mode=\"{mode}\",tp_rank=\"{rank}\"", rank / 2);
            page += &format!("sglang:prefill_effective_tokens_total{{{labels}}} {value}\n");
        }
        page + "sglang:spec_accept_length 2.5\nsglang:spec_accept_rate 0.5\n"
    };
    let pages =
        [page(&[("input", 10)]), page(&[("input", 20), ("device_hit", 25), ("host_hit", 5)])];
    let samples = read_all(Reader::engine(), "", &pages);
    assert_eq!(last(&samples, [CacheQueries, CacheHits, Preemptions]), [80.0, 60.0, 0.0].map(Some));
    let gauges = [AcceptanceReadings, AcceptanceLengths, AcceptanceRates];
    assert_eq!(last(&samples, gauges), [2.0, 5.0, 1.0].map(Some));
}

#[test]
fn llama_cpps_prompt_tokens_leave_out_the_cached_ones() {
    let page = |work: u32| {
        let names = ["prompt_tokens", "prompt_tokens_cached", "tokens_predicted"].into_iter();
        names
            .zip([1, 3, 7])
            .map(|(name, each)| format!("llamacpp:{name}_total {}\n", each * work))
            .collect()
    };
    let samples = read_all(Reader::engine(), "", &[page(1), page(11)]);
    let totals = last(&samples, [CacheQueries, CacheHits, Itls, Preemptions]);
    assert_eq!(totals, [Some(40.0), Some(30.0), Some(70.0), None]);
}
