//! What a dataset's row becomes, and what is said of the rest of it.

use serde_json::{Value, json};

use super::datasets::{dataset, options, shown};
use super::*;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUg==";

fn rows(rows: &[Value]) -> (tempfile::TempDir, Plan) {
    dataset("rows.jsonl", String::from_iter(rows.iter().map(|row| format!("{row}\n"))))
}

fn sent(row: Value) -> String {
    shown(&rows(&[row]).1, 1).remove(0)
}

/// The end of the note that names the fields which are not sent.
fn unsent(plan: &Plan) -> String {
    let notes = open(plan).notes().to_vec();
    let names = notes.iter().find_map(|note| Some(note.split_once("are not sent: ")?.1));
    names.unwrap_or_default().replace('"', "")
}

fn said(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

#[test]
fn a_logged_chat_is_replayed_turn_by_turn_with_its_settings() {
    let messages =
        [("system", "s"), ("user", "q"), ("assistant", "a"), ("user", "r"), ("assistant", "b")];
    let messages = messages.map(|(role, text)| said(role, text));
    let (_directory, mut plan) =
        rows(&[json!({"messages": messages, "temperature": 0.2, "latency_ms": 80})]);
    assert_eq!(shown(&plan, 1), [r#"<System>s<User>q +{"temperature":0.2}/99 then r/99"#]);
    assert!(jobs(&plan, 1)[0].has_live_reply(1));
    assert_eq!(unsent(&plan), "latency_ms");

    options(&mut plan).recorded_history = true;
    assert!(shown(&plan, 1)[0].ends_with(" then <Assistant>a<User>r/99"));
    let job = jobs(&plan, 1).remove(0);
    assert_eq!((job.continued(1), job.has_live_reply(1)), (Some(0), false));
}

#[test]
fn a_logged_tool_call_and_its_result_are_replayed_in_every_spelling() {
    let (arguments, schema) = (json!({"x": 1}), json!({"type": "object"}));
    let function = json!({"name": "f", "parameters": schema});
    let tools = json!([{"type": "function", "function": function}]);
    let (id, text) = ("call00001", arguments.to_string());
    let call = json!({"id": id, "type": "function", "function": {"name": "f", "arguments": text}});
    let (question, answer) = (said("user", "q"), said("assistant", "a"));
    let parts = |role, part| json!({"role": role, "parts": [part]});
    for row in [
        json!({"tools": tools, "messages": [question,
            {"role": "assistant", "content": null, "tool_calls": [call], "reasoning_content": "hm"},
            {"role": "tool", "tool_call_id": id, "name": "f", "content": "7"}, answer]}),
        json!({"tools": [{"name": "f", "input_schema": schema}], "messages": [question,
            said("assistant", json!([{"type": "tool_use", "id": id, "name": "f", "input": arguments}])),
            said("user", json!([{"type": "tool_result", "tool_use_id": id, "content": "7"}])),
            answer]}),
        json!({"tools": [{"type": "function", "name": "f", "parameters": schema}], "input": [question,
            {"type": "function_call", "id": "fc", "call_id": id, "name": "f", "arguments": text},
            {"type": "function_call_output", "call_id": id, "output": "7"}, answer]}),
        json!({"tools": json!([function]).to_string(), "conversations": [
            {"from": "human", "value": "q"},
            {"from": "function_call", "value": json!({"name": "f", "arguments": arguments}).to_string()},
            {"from": "observation", "value": "7"}, {"from": "gpt", "value": "a"}]}),
        json!({"tools": tools, "contents": [parts("user", json!({"text": "q"})),
            parts("model", json!({"functionCall": {"name": "f", "args": arguments}})),
            parts("user", json!({"functionResponse": {"name": "f", "response": 7}})),
            parts("model", json!({"text": "a"}))]}),
        json!({"tools": tools, "messages": [parts("user", json!({"type": "text", "content": "q"})),
            parts("assistant", json!({"type": "tool_call", "id": id, "name": "f", "arguments": arguments})),
            parts("tool", json!({"type": "tool_call_response", "id": id, "response": "7"})), answer]}),
    ] {
        let (_directory, plan) = rows(std::slice::from_ref(&row));
        let expected = format!("q +{tools}/99 then <Assistant>[{id} f{text}]<Tool{id}>7/99");
        assert_eq!(shown(&plan, 1), [expected], "{row}");
        assert!(!jobs(&plan, 1)[0].has_live_reply(1));
    }
}

#[test]
fn a_logged_chat_that_turns_cannot_carry_becomes_a_body_for_each_call() {
    let marked = json!([{"type": "text", "text": "q", "cache_control": {"type": "ephemeral"}}]);
    let messages =
        [said("user", marked), said("assistant", "a"), said("user", "r"), said("assistant", "b")];
    let body = |count: usize| json!({"messages": messages[..count], "top_k": 3});
    assert_eq!(sent(body(4)), format!("{}/99 then {}/99", body(1), body(3)));
}

#[test]
fn a_reply_that_is_to_be_continued_is_sent() {
    let messages = [said("user", "q"), said("assistant", "It is")];
    let row = json!({"messages": messages, "continue_final_message": true});
    assert_eq!(sent(row.clone()), format!("{row}/99"));
}

#[test]
fn every_piece_of_a_prompt_is_sent() {
    let image = format!("data:image/png;base64,{PNG}");
    for (row, expected) in [
        (json!({"question": "q", "context": "c"}), "c\n\nq/99".into()),
        (
            json!({"query": "q", "passages": [{"title": "t", "text": "c"}, "d"]}),
            "t\n\nc\n\nd\n\nq/99".into(),
        ),
        (json!({"instruction": "do", "context": "c"}), "do\n\nc/99".into()),
        (
            json!({"question": "q", "instruction": "do", "choices": ["x", "y"]}),
            "do\n\nq\n\nA. x\nB. y/99".into(),
        ),
        (
            json!({"question": "q", "choices": {"text": ["x"], "label": ["1"]}}),
            "q\n\n1. x/99".into(),
        ),
        (
            json!({"prompt": "q", "prefix": "p", "output_tokens_count": 7}),
            "<System>p<User>q/7".into(),
        ),
        (
            json!({"instruction": "r", "history": [["q", "a"]]}),
            "<User>q<Assistant>a<User>r/99".into(),
        ),
        (json!({"prompt": "q", "context": "c", "top_p": 1}), "c\n\nq +{\"top_p\":1}/99".into()),
        (json!({"text": "q", "extra": {"my_own": 1}}), "q +{\"my_own\":1}/99".into()),
        (json!({"text": "q", "image": "https://a.test/b"}), "<User>q[https://a.test/b]/99".into()),
        (
            json!({"text": "q", "images": [{"bytes": PNG, "path": "b.png"}]}),
            format!("<User>q[{image}]/99"),
        ),
        (json!({"prompt": [said("user", "q")], "top_p": 1}), "q +{\"top_p\":1}/99".into()),
        (
            json!({"messages": [said("user", "q")], "system": "s", "n": 2}),
            "<System>s<User>q +{\"n\":2}/99".into(),
        ),
    ] {
        let (_directory, plan) = rows(&[row]);
        assert_eq!((shown(&plan, 1).remove(0), unsent(&plan)), (expected, "".into()));
    }
}

#[test]
fn each_instance_of_an_instruction_is_a_row() {
    let row = json!({"instruction": "do", "instances": [{"input": "x"}, {"input": "y"}]});
    assert_eq!(shown(&rows(&[row]).1, 3), ["do\n\nx/99", "do\n\ny/99", "do\n\nx/99"]);
}

#[test]
fn an_image_file_is_read_from_beside_the_dataset_and_no_other_file_is() {
    let (directory, mut plan) = rows(&[json!({"text": "q", "image": "b.png"})]);
    assert_says(&refusal(&plan), "line 1: the image \"b.png\" cannot be sent: it is no link");
    std::fs::write(directory.path().join("b.png"), "a private note").unwrap();
    assert_says(&refusal(&plan), "it is no PNG");
    std::fs::write(directory.path().join("b.png"), "GIF89a").unwrap();
    assert_eq!(shown(&plan, 1), ["<User>q[data:image/gif;base64,R0lGODlh]/99"]);
    plan.endpoints[0].api = common::plan::Api::OpenaiCompletions;
    assert_says(&refusal(&plan), "the openai-completions API takes none");
}

#[test]
fn a_field_with_content_that_is_not_sent_is_named() {
    let user = [said("user", "q")];
    let audio = json!([{"type": "text", "text": "q"}, {"type": "audio", "url": "a.wav"}]);
    for (row, names) in [
        (
            json!({"id": 1, "prompt": "q", "hint": "h", "empty": "", "none": null, "tags": []}),
            "hint",
        ),
        (json!({"messages": user, "context": "c", "audio": "a.wav"}), "context, audio"),
        (json!({"messages": user, "top_p": 1, "model": "m", "timestamp": 5}), "model, timestamp"),
        (json!({"custom_id": 1, "url": "/v1", "body": {"messages": user}, "note": "n"}), "note"),
        (json!({"conversations": [{"from": "human", "value": audio}]}), "conversations[].audio"),
        (json!({"turns": [{"text": "q", "video": "a.mp4"}]}), "turns[].video"),
    ] {
        assert_eq!(unsent(&rows(&[row]).1), names);
    }
    assert_eq!(unsent(&dataset("a.csv", "prompt,hint,empty\nq,,\nr,h,").1), "hint");
}

#[test]
fn a_table_s_settings_and_messages_are_read_as_a_json_row_s_are() {
    let (_directory, plan) = dataset("a.csv", "Prompt;Temperature;logprobs;Context\nq;0,5;TRUE;c");
    assert_eq!(shown(&plan, 1), ["c\n\nq +{\"temperature\":0.5,\"logprobs\":true}/99"]);
    let request = json!({"messages": [said("user", "q")], "top_p": 1}).to_string();
    let log = format!("id,request\n1,\"{}\"", request.replace('"', "\"\""));
    assert_eq!(shown(&dataset("a.csv", log).1, 1), [format!("{request}/99")]);
    assert_says(&refusal(&dataset("a.csv", "messages\n[{'role': 'user'}]").1), "json.dumps");
}

#[test]
fn a_recorded_reply_s_length_is_the_limit_unless_one_is_stated() {
    let reply = |words: usize| vec!["abc"; words].join(" ");
    let chat = json!([{"from": "human", "value": "q"}, {"from": "gpt", "value": reply(5)},
        {"from": "human", "value": "r"}, {"from": "gpt", "value": reply(600)}]);
    let response = json!({"choices": [{"message": said("assistant", "a")}], "usage": {"completion_tokens": 41}});
    let (_directory, mut plan) = rows(&[
        json!({"conversations": chat}),
        json!({"conversations": chat, "max_tokens": 9}),
        json!({"instruction": "q", "output": reply(30)}),
        json!({"request": {"messages": [said("user", "q")]}, "response": response, "message": "ok"}),
        json!({"question": "q", "answer": "4"}),
    ]);
    assert_eq!(shown(&plan, 3), ["q/99 then r/99", "q/9 then r/9", "q/99"]);
    options(&mut plan).recorded_lengths = true;
    assert_eq!(shown(&plan, 5), ["q/5 then r/600", "q/9 then r/9", "q/30", "q/41", "q/99"]);
    plan.requests[0].checks.expected = true;
    assert_eq!(shown(&plan, 1), ["q/99 then r/600"]);
    assert_eq!(jobs(&plan, 4)[3].turns[0].expected(), "a");
}

#[test]
fn rows_may_be_wrapped_and_turns_may_be_objects() {
    let data = json!({"version": 1.1, "data": [{"text": "q"}, {"text": "r"}], "total": 2});
    assert_eq!(shown(&rows(&[data]).1, 3), ["q/99", "r/99", "q/99"]);
    assert_eq!(sent(json!({"data": [{"text": "x"}], "prompt": "q"})), "q/99");
    let turns = json!([{"text": "q", "output_length": 5}, {"text": "r", "delay": 1500}]);
    assert_eq!(sent(json!({"turns": turns})), "q/5 then r/99");
    assert_eq!(
        sent(json!({"conversation": [{"input": "q", "output": "a"}, {"user": "r"}]})),
        "q/99 then r/99"
    );
}

#[test]
fn columns_may_be_named_by_path() {
    let row = json!({"item": {"turns": [{"say": "q"}], "rules": "s", "level": 3}, "a": {"b": ["x"]},
        "doc": "c", "n": {"max": 7}});
    let (_directory, mut plan) = rows(&[row]);
    plan.requests[0].checks.expected = true;
    let named = options(&mut plan);
    named.prompt_column = Some("item.turns[0].say".into());
    named.system_column = Some("item.rules".into());
    named.expected_column = Some("a.b.0".into());
    named.output_tokens_column = Some("n.max".into());
    named.context_columns = vec!["doc".into()];
    assert_eq!(shown(&plan, 1), ["<System>s<User>c\n\nq/7"]);
    assert_eq!((jobs(&plan, 1)[0].turns[0].expected(), &*unsent(&plan)), ("x", "item.level"));
    options(&mut plan).context_columns.push("docs".into());
    assert_says(&refusal(&plan), "no row has the column \"docs\"");

    let request = json!({"messages": [said("user", "q")], "top_p": 1});
    let (_directory, mut plan) = rows(&[json!({"request": request})]);
    options(&mut plan).prompt_column = Some("request.messages".into());
    assert_eq!(shown(&plan, 1), [format!("{request}/99")]);
}

#[test]
fn only_the_first_rows_are_read_if_that_is_asked() {
    for (name, content) in
        [("a.txt", "q\nr\ns"), ("a.csv", "text\nq\nr\ns,t"), ("a.jsonl", "\"q\"\n\"r\"\n{")]
    {
        let (_directory, mut plan) = dataset(name, content);
        options(&mut plan).max_rows = Some(2);
        assert_eq!(shown(&plan, 3), ["q/99", "r/99", "q/99"]);
    }
}

fn shared_bytes(of: &[Value]) -> Vec<usize> {
    jobs(&rows(of).1, of.len()).iter().map(|job| job.turns[0].shared_bytes as usize).collect()
}

#[test]
fn the_text_that_rows_share_is_marked() {
    let (system, document) =
        ("Be brief. ".repeat(300), "A line of a long document about whales.\n".repeat(50));
    let asks = |system: &str, question: &str| json!({"system": system, "prompt": question});
    let (of_system, of_both) = (system.len(), system.len() + document.len());
    let about = |question: &str| asks(&system, &format!("{document}{question}"));
    assert_eq!(
        shared_bytes(&[about("why"), asks("other", "why"), asks(&system, "who"), about("how")]),
        [of_both, 0, of_system, of_both]
    );
    assert_eq!(shared_bytes(&[about("why")]), [of_system]);
    assert_eq!(shared_bytes(&[about("why"), about("why")]), [of_system; 2], "a copy stays cold");

    let body =
        |text| json!({"messages": [said("system", &*system), said("user", text)], "top_p": 1});
    assert_eq!(shared_bytes(&[body("why"), body("how")]), [of_system; 2]);

    let first = [said("system", &*system), said("user", &*document)];
    let longer = [&first[..], &[said("assistant", "a"), said("user", "r")]].concat();
    let log = [json!({"messages": first}), json!({"messages": longer})];
    assert_eq!(shared_bytes(&log), [of_system; 2], "no prompt is cached whole on a second pass");
}

#[test]
fn skipped_columns_and_a_log_s_own_are_not_read_as_parts_of_the_prompt() {
    let (_directory, mut plan) = rows(&[
        json!({"text": "q", "Image": "gone.png"}),
        json!({"request": {"messages": [said("user", "r")], "n": 9}, "system": "billing"}),
    ]);
    options(&mut plan).skip_columns = vec!["image".into(), "request.n".into()];
    assert_eq!(
        (shown(&plan, 2), unsent(&plan)),
        (vec!["q/99".into(), "r/99".into()], "system".into())
    );
}

#[test]
fn a_message_in_an_unknown_role_is_sent_and_pointed_out() {
    let row = json!({"messages": [said("user", "q"), said("critic", "a")]});
    let (_directory, plan) = rows(std::slice::from_ref(&row));
    assert_eq!(shown(&plan, 1), [format!("{row}/99")]);
    assert_says(&open(&plan).notes().concat(), "in an unknown role are sent as they are (line 1)");
}
