use common::Span;
use common::plan::{Trace, TraceColumns};
use serde_json::{Value, json};

use super::datasets::shown;
use super::*;

pub struct Replayed {
    _directory: tempfile::TempDir,
    plan: Plan,
}

pub fn replay_with(content: impl AsRef<[u8]>, adjust: impl FnOnce(&mut Trace)) -> Replayed {
    let (_directory, path) = saved("trace", content);
    let window = Span { from: Micros::ZERO, until: Micros::NEVER };
    let mut trace = Trace { path, speed: 1.0, window, columns: TraceColumns::default() };
    adjust(&mut trace);
    let mut plan = plan(vec![request(1.0, 11, 12), request(1.0, 21, 22)]);
    plan.load.shape.pacing = Pacing::Trace { trace, max_in_flight: None };
    Replayed { _directory, plan }
}

pub fn replay(content: impl AsRef<[u8]>) -> Replayed {
    replay_with(content, |_| {})
}

impl Replayed {
    /// Each job's due time in milliseconds, input tokens and output tokens.
    pub fn rows(&self) -> Vec<(u64, u32, u32)> {
        let row = |job: &Job| {
            (job.due_us() / 1000, synthetic(&job.turns[0]).tokens, job.turns[0].output_tokens)
        };
        jobs(&self.plan, 99).iter().map(row).collect()
    }

    fn notes(&self) -> String {
        open(&self.plan).notes().join("\n")
    }
}

pub const ROWS: [(u64, u32, u32); 3] = [(0, 100, 10), (1500, 2500, 20), (4000, 300, 30)];
pub const AZURE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 18:15:46.5000000,100,10
2023-11-16 18:15:48,2500,20
2023-11-16 18:15:50.5000000,300,30";

#[test]
fn every_spelling_of_a_trace_gives_the_same_jobs() {
    let spellings = [
        AZURE.into(),
        format!("\u{feff}{}\r\n\r\n", AZURE.replace('\n', "\r\n")),
        AZURE.replace('\n', "\r"),
        AZURE.replace(',', "\t").to_lowercase(),
        format!("Date,Monday\n,,\n{}\n,,\n", AZURE.replace(",2500", ",\"2,500\"")),
        AZURE.replace(',', ";").replace("2023-11-16", "16.11.2023").replace("2500", "2.500"),
        AZURE.replace("2023-11-16", "11/16/23"),
        AZURE.replace("2023-11-16", "16 Nov 2023"),
        AZURE.replace("2023-11-16 18:15:48", "2023-11-16T20:15:48+02:00"),
        "Time (s);Prompt Tokens;Completion Tokens\n7,5;2500;20\n10;300;30\n6,0;100,0;10".into(),
        "ts,tokens_in,tokens_out\n1700000000000,100,10\n1700000001500,2500,20\n1700000004000,300,30".into(),
        r#"[{"timestamp": 0, "input_length": 100, "output_length": 10, "hash_ids": [1]},
            {"timestamp": "1500", "input_length": 2500.0,
             "output_length": 20}, {"output_length": 30, "input_length": 300, "timestamp": 4e3}]"#.into(),
    ];
    for spelling in spellings {
        assert_eq!(replay(&spelling).rows(), ROWS, "{spelling}");
    }
    let utf16 =
        format!("\u{feff}{AZURE}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(replay(utf16).rows(), ROWS);
}

#[test]
fn a_doubtful_trace_is_refused_with_its_line() {
    let cases = [
        (
            AZURE.replace("2023-11-16", "01/02/2024"),
            "line 2: \"01/02/2024 18:15:46.5000000\" could have",
        ),
        (
            AZURE.replace('\n', "\r\n\r\n").replace("2500", "many"),
            "line 5: \"many\" is not a whole",
        ),
        (AZURE.replace("2500", "2,500"), "line 3: the row has 4 cells"),
        (AZURE.replace("2500", "2.5"), "line 3: \"2.5\" is not a whole"),
        (AZURE.replace("2500", "-4"), "line 3: \"-4\" is not a whole"),
        (AZURE.replace("2500", "99999999999"), "line 3: \"99999999999\" is over the limit"),
        (AZURE.replace("2500", "\"2500"), "line 3: a quote is opened"),
        (AZURE.replace("TIMESTAMP", "when"), "its columns are \"when\", \"ContextTokens\""),
        ("time,input_tokens\n5,5".into(), "line 2: the time \"5\" has no unit"),
        (
            "time_s;input_tokens\n1.500;5".into(),
            "line 2: \"1.500\" could be a fraction or thousands",
        ),
        (
            "{\"time_s\": 1}\n\n{\"time_s\": 2".into(),
            "line 3: the row that starts here is not JSON",
        ),
        ("time_s,input_tokens\n".into(), "no row to send"),
        (" \n".into(), "the file is empty"),
    ];
    for (content, cause) in cases {
        assert_says(&refusal(&replay(content).plan), cause);
    }
}

#[test]
fn speed_window_and_duration_choose_and_time_the_rows() {
    let window = Span { from: Micros::SECOND, until: Micros::from_secs(4) };
    assert_eq!(replay_with(AZURE, |trace| trace.window = window).rows(), [(500, 2500, 20)]);
    let late = replay_with(AZURE, |trace| trace.window.from = Micros::from_secs(5));
    assert_says(&refusal(&late.plan), "no row is in the window");

    let mut fast = replay_with(AZURE, |trace| trace.speed = 10.0);
    assert_eq!(fast.rows(), [(0, 100, 10), (150, 2500, 20), (400, 300, 30)]);
    fast.plan.load.shape.stages[0].duration = Some(Micros::from_millis(400));
    assert_eq!(fast.rows().len(), 2);
}

#[test]
fn failed_rows_are_left_out_and_said_to_be() {
    let burst = replay(
        "Timestamp,Model,Request tokens,Response tokens\n5,a,9,1\n6,a,9,0\n7,a,9,0\n8,a,7,2",
    );
    assert_eq!(burst.rows(), [(0, 9, 1), (3000, 7, 2)]);
    assert_says(&burst.notes(), "are left out (2 rows, the first on line 3)");
}

#[test]
fn hash_ids_become_shared_blocks() {
    let mooncake = replay(
        r#"{"timestamp": 900, "input_length": 600, "output_length": 5, "hash_ids": [0.0, "7"]}
           {"timestamp": 3, "input_length": 1100, "output_length": 5, "hash_ids": [0, 1, 2]}"#,
    );
    let blocks: Vec<_> =
        jobs(&mooncake.plan, 9).iter().map(|job| synthetic(&job.turns[0]).clone()).collect();
    let expected =
        |tokens, ids: &[u64]| Synthetic { tokens, shared_blocks: ids.into(), block_tokens: 512 };
    assert_eq!(blocks, [expected(1100, &[0, 1, 2]), expected(600, &[0, 7])]);
}

#[test]
fn named_columns_give_times_lengths_and_types() {
    let name = |name: &str| Some(name.to_owned());
    let log = replay_with("at,kind,a\n01/02/2024 10:00,in21,5\n02/02/2024 10:00,in11,6", |trace| {
        trace.columns = TraceColumns {
            time: name("at"),
            time_format: name("%d/%m/%Y %H:%M"),
            input_tokens: name("a"),
            request: name("kind"),
            ..TraceColumns::default()
        };
    });
    assert_eq!(log.rows(), [(0, 5, 22), (86_400_000, 6, 12)]);
    assert_says(&log.notes(), "no column is known to hold output_tokens");
    let resumed =
        open(&log.plan).jobs(&load_step(&log.plan), 1).map(Result::unwrap).collect::<Vec<_>>();
    assert_eq!(resumed, jobs(&log.plan, 9)[1..]);

    let baseline =
        jobs_of(&log.plan, &Step { purpose: Purpose::Baseline, ..load_step(&log.plan) }, 99);
    let lengths: Vec<_> = baseline.iter().map(|job| synthetic(&job.turns[0]).tokens).collect();
    assert_eq!(lengths, [6, 5].repeat(5));
}

#[test]
fn a_run_s_own_records_replay() {
    let record =
        |due_ms: f64, phase, endpoint, asked: Option<u32>, counted: Option<u32>, weight| {
            let record = serde_json::json!({
                "due_ms": due_ms, "phase": phase, "request": "in21", "endpoint": endpoint,
                "asked_input_tokens": asked, "input_tokens": counted, "asked_output_tokens": 50,
                "output_tokens": 0, "weight": weight,
            });
            format!("{record}\n")
        };
    let records = replay(
        [
            record(1.0, "probe", "a", Some(1), None, 1),
            record(900.5, "measured", "a", None, Some(44), 2),
            record(900.5, "measured", "b", None, Some(44), 1),
            record(700.5, "warmup", "a", Some(30), Some(44), 1),
            record(950.5, "measured", "a", None, Some(0), 1),
            record(990.5, "measured", "a", Some(30), Some(124), 1).replace('{', "{\"turn\":1,"),
        ]
        .concat(),
    );
    assert_eq!(records.rows(), [(0, 30, 50), (200, 44, 50), (250, 21, 50), (290, 124, 50)]);
    for note in ["probe and baseline", "first endpoint", "a sample"] {
        assert_says(&records.notes(), note);
    }
}

#[test]
fn the_estimate_walks_the_trace() {
    let mut azure = replay(AZURE);
    azure.plan.cold_start = true;
    let total = |plan: &Plan| {
        let total = open(plan).estimate(&[], std::slice::from_ref(&plan.load.shape)).total;
        [total.requests, total.input_tokens, total.output_tokens].map(Option::unwrap)
    };
    assert_eq!(total(&azure.plan), [3, 2900, 60]);
    azure.plan.load.shape.requests = Some(2);
    assert_eq!(total(&azure.plan), [2, 2600, 30]);
}

#[test]
fn a_log_with_mooncake_s_names_is_not_taken_for_milliseconds() {
    let log = "timestamp,input_length,output_length\n0.0,1,2\n10.5,3,4\n60.0,5,6";
    assert_says(&refusal(&replay(log).plan), "line 2: the time \"0.0\" has no unit");
    let seconds = replay_with(log, |trace| trace.columns.time_unit = Some(Micros::SECOND));
    assert_eq!(seconds.rows(), [(0, 1, 2), (10_500, 3, 4), (60_000, 5, 6)]);
    assert_says(&seconds.notes(), &format!("read as 3 requests over {}", Micros::from_secs(60)));
}

/// The three requests of `ROWS`, each written by `row` from its time in ms and its lengths.
fn log_of(row: impl Fn(u64, u32, u32) -> Value) -> Vec<Value> {
    ROWS.map(|(ms, input, output)| row(1_700_000_000_000 + ms, input, output)).into()
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn counts_are_found_where_gateways_and_opentelemetry_nest_them() {
    let openai = log_of(|ms, input, output| {
        json!({"created": ms, "max_tokens": 999,
            "response": {"usage": {"prompt_tokens": input, "completion_tokens": output}}})
    });
    let anthropic = log_of(|ms, input, output| {
        json!({"ts": ms, "usage": {"input_tokens": input - 90, "output_tokens": output,
            "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}})
    });
    let flat_spans = log_of(|ms, input, output| {
        json!({"start_time": ms, "attributes": {"gen_ai.usage.cache_read.input_tokens": 7,
            "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output}})
    });
    let otlp = log_of(|ms, input, output| {
        json!({"startTimeUnixNano": format!("{ms}000000"), "attributes": [
            {"key": "gen_ai.usage.input_tokens", "value": {"intValue": input.to_string()}},
            {"key": "gen_ai.usage.output_tokens", "value": {"intValue": output}}]})
    });
    let export = |spans: &[Value]| json!({"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans, "url": ""}]}]});
    for log in [
        lines(&openai),
        lines(&anthropic),
        lines(&flat_spans),
        lines(&[export(&otlp[..1]), export(&otlp[1..])]),
        format!("{:#}", json!({"created": 5, "tags": [1], "data": openai, "has_more": false})),
    ] {
        assert_eq!(replay(&log).rows(), ROWS, "{log}");
    }
}

#[test]
fn named_columns_may_be_paths() {
    let log = log_of(|ms, input, output| json!({"meta": {"at": ms}, "data": [input, output]}));
    let named = replay_with(lines(&log), |trace| {
        trace.columns.time = Some("meta.at".into());
        trace.columns.input_tokens = Some("data[0]".into());
        trace.columns.output_tokens = Some("data[-1]".into());
    });
    assert_eq!(named.rows(), ROWS);
}

#[test]
fn a_first_row_or_a_wrapper_may_be_longer_than_the_part_that_is_looked_at() {
    let padding = "x".repeat(1_200_000);
    let log = log_of(
        |ms, input, output| json!({"ts": ms, "padding": padding, "isl": input, "osl": output}),
    );
    assert_eq!(replay(lines(&log)).rows(), ROWS);
    assert_eq!(replay(json!({"data": log}).to_string()).rows(), ROWS);
}

/// Three requests at these times, whose ids cover their lengths in blocks of this size.
fn with_blocks(times: [f64; 3], size: u32) -> Vec<Value> {
    let row = |(time, (_, input, output)): (f64, (u64, u32, u32))| {
        let ids = Vec::from_iter(0..input.div_ceil(size));
        json!({"timestamp": time, "input_length": input, "output_length": output, "hash_ids": ids})
    };
    times.into_iter().zip(ROWS).map(row).collect()
}

#[test]
fn the_size_of_a_block_follows_from_the_number_of_ids() {
    let size = |log: &Replayed| synthetic(&jobs(&log.plan, 1)[0].turns[0]).block_tokens;
    for tokens in [16, 64, 128, 512] {
        let log = replay(lines(&with_blocks([0.0, 1500.0, 4000.0], tokens)));
        assert_eq!((log.rows(), size(&log)), (ROWS.into(), tokens));
        assert_says(&log.notes(), &format!("in blocks of {tokens} tokens"));
    }
    let odd = lines(&with_blocks([0.0, 1500.0, 4000.0], 24));
    assert_says(&refusal(&replay(&odd).plan), "set load.columns.block_tokens");
    assert_eq!(size(&replay(odd.replace('{', "{\"block_size\":24,"))), 24);
    assert_eq!(size(&replay_with(&odd, |trace| trace.columns.block_tokens = Some(24))), 24);
    let wrong = replay_with(&odd, |trace| trace.columns.block_tokens = Some(64));
    assert_says(&refusal(&wrong.plan), "line 1: 5 hash_ids are too many for 100 tokens");
}

#[test]
fn times_beside_hash_ids_are_not_taken_for_milliseconds_if_they_may_be_seconds() {
    for times in [[0.0, 1.5, 4.0], [0.0, 2.0, 4.0], [0.0, 30.5, 90.0]] {
        let log = replay(lines(&with_blocks(times, 512)));
        assert_says(&refusal(&log.plan), "if they are seconds; set load.columns.time_unit");
    }
    let seconds = lines(&with_blocks([0.0, 1.5, 4.0], 16));
    assert_eq!(
        replay_with(&seconds, |it| it.columns.time_unit = Some(Micros::SECOND)).rows(),
        ROWS
    );
    let bailian = seconds.replace('{', "{\"chat_id\":1,\"parent_chat_id\":-1,");
    assert_eq!(replay(bailian).rows(), ROWS);
    let unix = with_blocks([0.0, 1.5, 4.0].map(|time| 1.7e9 + time), 512);
    assert_eq!(replay(lines(&unix)).rows(), ROWS);
}

#[test]
fn a_log_s_own_messages_are_sent_at_their_times() {
    let said = |role: &str, text: &str| json!({"role": role, "content": text});
    let chat =
        [said("user", "q"), said("assistant", "a"), said("user", "r"), said("assistant", "b c d")];
    let log = lines(&[
        json!({"time_s": 3, "level": "info", "request": {"messages": chat, "top_p": 1}}),
        json!({"time_s": 1, "request": {"messages": [said("user", "first")]},
            "usage": {"prompt_tokens": 9, "completion_tokens": 40}}),
        json!({"time_s": 2, "request": {"messages": [said("user", "REDACTED")]},
            "usage": {"prompt_tokens": 900, "completion_tokens": 50}}),
    ]);
    let own = replay(&log);
    assert_eq!(
        shown(&own.plan, 9),
        ["first/40", "900 tokens/50", r#"<User>q<Assistant>a<User>r +{"top_p":1}/3"#]
    );
    let due = jobs(&own.plan, 9).iter().map(|job| job.due_us() / 1000).collect::<Vec<_>>();
    assert_eq!(due, [0, 1000, 2000]);
    for note in ["the logged prompts of 2 are sent", "cut or redacted", "not sent: \"level\""] {
        assert_says(&own.notes(), note);
    }
    let generated = replay_with(&log, |trace| trace.columns.generates_prompts = true);
    assert_eq!(generated.rows(), [(0, 9, 40), (1000, 900, 50)]);
}

#[test]
fn a_table_may_have_prompts_and_json_in_its_cells() {
    let table = "time_s,ask,usage\n0,\"why, then\",\"{\"\"out\"\": 7}\"";
    let log = replay_with(table, |trace| {
        trace.columns.prompt = Some("ask".into());
        trace.columns.output_tokens = Some("usage.out".into());
    });
    assert_eq!(shown(&log.plan, 9), ["why, then/7"]);
}

#[test]
fn a_row_s_images_are_sent_and_its_other_columns_named() {
    let table = "time_s,NumImages,ContextTokens,Region\n0,3,9,eu\n1,0,9,eu";
    let mut log = replay(table);
    let counts: Vec<_> = jobs(&log.plan, 9).iter().map(|job| job.turns[0].image_count).collect();
    assert_eq!(counts, [Some(3), Some(0)]);
    assert!(log.notes().ends_with("these fields are not sent: \"Region\""));
    log.plan.endpoints[0].api = common::plan::Api::OpenaiEmbeddings;
    assert_says(&refusal(&log.plan), "line 2: the request has images");
    let many = replay(table.replace(",3,", ",1001,"));
    assert_says(&refusal(&many.plan), "line 2: \"1001\" is not a number of images up to 1000");
}
