use common::plan::Dataset;
use proto::conversation::Entry;

use super::*;

pub fn dataset(name: &str, content: impl AsRef<[u8]>) -> (tempfile::TempDir, Plan) {
    let (directory, path) = saved(name, content);
    let input = Input::Dataset(Dataset { path, ..Dataset::default() });
    (directory, plan(vec![RequestType { input, ..request(1.0, 1, 99) }]))
}

pub fn options(plan: &mut Plan) -> &mut Dataset {
    match &mut plan.requests[0].input {
        Input::Dataset(dataset) => dataset,
        other => panic!("{other:?} is no dataset"),
    }
}

fn show_entry(entry: &Entry) -> String {
    let calls = entry.tool_calls.iter();
    let calls: String =
        calls.map(|it| format!("[{} {}{}]", it.id, it.name, it.arguments)).collect();
    let images: String = entry.image_urls.iter().map(|url| format!("[{url}]")).collect();
    format!("<{:?}{}>{}{calls}{images}", entry.role(), entry.tool_call_id, entry.text)
}

/// Each job as its turns, each as its input, its tools and settings, and its output limit.
pub fn shown(plan: &Plan, count: usize) -> Vec<String> {
    let show = |turn: &Turn| {
        let input = match turn.input.as_ref().unwrap() {
            turn::Input::Text(text) | turn::Input::Body(text) => text.clone(),
            turn::Input::Conversation(it) => it.entries.iter().map(show_entry).collect(),
            turn::Input::Synthetic(synthetic) => format!("{} tokens", synthetic.tokens),
            other => panic!("{other:?}"),
        };
        let extras = turn.extras.iter().map(|it| format!(" +{}{}", it.tools_json, it.fields_json));
        format!("{input}{}/{}", String::from_iter(extras), turn.output_tokens)
    };
    let job = |job: &Job| job.turns.iter().map(show).collect::<Vec<_>>().join(" then ");
    jobs(plan, count).iter().map(job).collect()
}

#[test]
fn every_format_of_plain_prompts_gives_the_same_rows_in_a_cycle() {
    for (name, content) in [
        ("a.txt", "\u{feff}one, é\r\n\r\ntwo"),
        ("a.csv", "id,Prompt\n1,\"one, é\"\n,\n2,two\n"),
        ("a.csv", "My prompts\r\nQUESTION;id\r\none, é;1\r\ntwo;2"),
        (
            "a.csv",
            "messages\n\"[{\"\"role\"\":\"\" User\"\",\"\"content\"\":\"\"one, é\"\"}]\"\ntwo",
        ),
        ("a.tsv", "text\tid\none, é\t1\ntwo\t2"),
        ("a.jsonl", "{\"prompt\": \"one, \\u00e9\", \"id\": 1}\n\n{\"Text\": \"two\"}\n"),
        (
            "a.json",
            "[\n \"one, é\",\n {\n  \"messages\": [{\"role\": \"user\", \"content\": \"two\"}]\n }\n]",
        ),
    ] {
        let (_directory, plan) = dataset(name, content);
        assert_eq!(shown(&plan, 3), ["one, é/99", "two/99", "one, é/99"], "{content}");
    }
}

#[test]
fn rows_are_conversations_where_they_can_be_and_bodies_where_they_must() {
    let user = r#"{"role":"user","content":"q"}"#;
    let tools = format!(r#"{{"messages":[{user}],"tools":[1]}}"#);
    let image = r#"{"messages":[{"role":"user","content":[{"type":"image_url"}]}]}"#;
    let gemini =
        r#"{"contents":[{"parts":[{"text":"q"}]}],"generationConfig":{"maxOutputTokens":6}}"#;
    let cases = [
        (r#"{"instruction":"do","input":"this","output_tokens":7}"#.into(), "do\n\nthis/7".into()),
        (r#"{"turns":["a","b"],"system":"s"}"#.into(), "<System>s<User>a/99 then b/99".into()),
        (
            format!(r#"{{"messages":[{user},{{"role":"assistant","content":"a"}},{user}]}}"#),
            "<User>q<Assistant>a<User>q/99".into(),
        ),
        (
            format!(
                r#"{{"custom_id":"1","url":"/v1","body":{{"model":"m","messages":[{user}],"max_tokens":5}}}}"#
            ),
            "q/5".into(),
        ),
        (
            format!(r#"{{"body":{{"messages":[{user}],"min_p":1}}}}"#),
            format!(r#"{{"messages":[{user}],"min_p":1}}/99"#),
        ),
        (tools.replacen('{', r#"{"id":1,"expected":"x","#, 1), format!("{tools}/99")),
        (r#"{"top_p":1,"prompt":"q"}"#.into(), format!(r#"{{"top_p":1,"messages":[{user}]}}/99"#)),
        (r#"{"input":"1+1","reasoning":"add them","answer":"2"}"#.into(), "1+1/99".into()),
        (r#"{"prompt":"hi","params":{"temperature":0.2}}"#.into(), "hi/99".into()),
        (
            r#"{"input":"q","thinking":"hm","reasoning":{"effort":"low"}}"#.into(),
            r#"{"input":"q","reasoning":{"effort":"low"}}/99"#.into(),
        ),
        (image.into(), format!("{image}/99")),
        (gemini.into(), format!("{gemini}/6")),
    ];
    let (rows, expected): (Vec<String>, Vec<String>) = cases.into_iter().unzip();
    let (_directory, plan) = dataset("rows.jsonl", rows.join("\n"));
    assert_eq!(shown(&plan, rows.len()), expected);
}

#[test]
fn sharegpt_rows_are_sessions() {
    let (_directory, mut plan) = dataset(
        "chats.json",
        r#"[{"conversations": [{"from": "gpt", "value": "hi"}, {"from": "human", "value": "a"},
              {"from": "gpt", "value": "A"}, {"from": "human", "value": "b"}]},
            {"conversations": []},
            {"conversations": [{"from": "human", "value": "c"}]}]"#,
    );
    assert_eq!(shown(&plan, 2), ["a/99 then b/99", "c/99"]);
    assert_says(&open(&plan).notes().concat(), "no prompt are left out (line 3)");
    plan.requests[0].turns = Some(Distribution::Fixed(1));
    assert_eq!(shown(&plan, 2), ["a/99", "c/99"]);
}

#[test]
fn each_row_is_used_once_before_any_is_used_again_whatever_the_mix() {
    let rows: Vec<_> = (0..30).map(|row| row.to_string()).collect();
    let (_directory, mut plan) = dataset("a.txt", rows.join("\n"));
    plan.requests[0].weight = 3.0;
    plan.requests.push(RequestType { input: Input::Prompt("other".into()), ..request(7.0, 1, 99) });
    let used = shown(&plan, 100).into_iter().map(|job| job.replace("/99", ""));
    assert_eq!(used.filter(|text| text != "other").collect::<Vec<_>>(), rows);
}

#[test]
fn rows_across_the_read_buffer_stay_whole() {
    let long = "é".repeat(700_000);
    let (_directory, plan) =
        dataset("a.jsonl", format!("{{\"text\":\"{long}\"}}\r\n").repeat(2) + "\"end\"");
    assert!(shown(&plan, 3) == [format!("{long}/99"), format!("{long}/99"), "end/99".into()]);
}

#[test]
fn expected_answers_travel_and_must_be_there_if_checked() {
    let (_directory, mut plan) = dataset("a.csv", "question,answer,max_tokens\n\"2\n+2\",4,3\n");
    plan.requests[0].checks.expected = true;
    assert_eq!(shown(&plan, 1), ["2\n+2/3"]);
    assert_eq!(jobs(&plan, 1)[0].turns[0].expected(), "4");
    let (_directory, mut plan) = dataset("a.csv", "question,answer\n\"2\n+2\",4\nwhy,\n");
    plan.requests[0].checks.expected = true;
    assert_says(&refusal(&plan), "line 4: the row has no expected answer");
}

#[test]
fn a_bad_dataset_is_refused_with_its_line() {
    for (name, content, cause) in [
        ("a.jsonl", &b"{\"prompt\": \"a\"}\n{\"ask\": \"b\"}"[..], "line 2: none of \"ask\""),
        (
            "a.jsonl",
            b"{\"prompt\": \"a\"}\n{prompt: 1}",
            "line 2: the row that starts here is not JSON",
        ),
        ("a.jsonl", b"{\"prompt\": \"a\", \"max_tokens\": \"x\"}", "line 1: \"x\" is not a whole"),
        ("a.jsonl", b"{\"prompt\": \"a\",\n \"score\": NaN}", "write null for NaN"),
        ("a.csv", b"prompt,Temperature\nok,#DIV/0!", "line 2: \"#DIV/0!\" is not a number"),
        ("a.json", b"[{\"prompt\": \"a\"},", "ends before its list"),
        ("a.csv", b"prompt\nok\nwell, then", "line 3: the row has 2 cells"),
        ("a.tsv", b"prompt\tmax_tokens\nok\t2.000", "line 2: \"2.000\" could be 2 or 2000"),
        ("a.csv", b"prompt;max_tokens\nok;2,000", "line 2: \"2,000\" could be 2 or 2000"),
        ("a.csv", b"ask,id\nok,1", "none of \"ask\", \"id\""),
        ("a.txt", b"ok\ncaf\xe9", "line 2: the text is not UTF-8"),
        ("a.bin", b"\x7fELF\0\0", "not UTF-8"),
    ] {
        assert_says(&refusal(&dataset(name, content).1), cause);
    }
}

#[test]
fn a_stray_quote_does_not_merge_rows() {
    for (name, delimiter) in [("a.tsv", "\t"), ("a.csv", ",")] {
        let stray = "prompt|id\n\"To be|1\nplain|2\na 5\" nail|3".replace('|', delimiter);
        let message = refusal(&dataset(name, stray).1);
        assert_says(&message, "line 2: a quote opens a cell here and closes in mid-cell on line 4");
        let proper = "prompt|id\n\"a\n\"\"b\"\" c\"|\"1\n2\"\na 5\" nail|3".replace('|', delimiter);
        assert_eq!(shown(&dataset(name, proper).1, 2), ["a\n\"b\" c/99", "a 5\" nail/99"]);
    }
}

#[test]
fn types_share_one_reading_of_a_file_unless_their_options_differ() {
    let (_directory, mut plan) = dataset("a.csv", "prompt,answer\n,1\nq,2");
    plan.requests = vec![plan.requests[0].clone(); 600];
    assert_eq!(open(&plan).notes().len(), 1);
    assert_eq!(shown(&plan, 600), ["q/99"; 600]);
    plan.requests.truncate(2);
    plan.requests[1].checks.expected = true;
    for job in jobs(&plan, 2) {
        assert_eq!(job.turns[0].expected(), ["", "2"][job.request_type as usize]);
    }
}
