//! Generated agents, with live tool calls.

use crate::harness::*;

const AGENT: &str = "agent = { steps = 4, tool_time = 0, tool_result_tokens = 500, subagents = 1, subagent_steps = 2 }";

#[test]
fn tool_calls_go_back_in_a_form_that_a_strict_server_takes() {
    let function = "name = 'read'";
    for (api, tool) in [
        ("openai-chat", format!("type = 'function', function = {{ {function} }}")),
        ("openai-responses", format!("type = 'function', {function}")),
        ("anthropic", function.into()),
        ("gemini", format!("functionDeclarations = [{{ {function} }}]")),
        ("ollama", format!("type = 'function', function = {{ {function} }}")),
    ] {
        let sim = Sim::start("--strict --reasoning-tokens 4");
        let rest = format!(
            "api = '{api}'\n[load]\nconcurrency = 2\nrequests = 12\n\
             [request]\noutput_tokens = 20\n{AGENT}\nbody.tools = [{{ {tool} }}]"
        );
        let report = run(&profile(&sim.origin(), &rest), COLD);
        report.agrees_with(&sim).has(json!({
            "overall.requests.succeeded": 12, "overall.tool_calls.calls": 12,
            "overall.sessions.started": 2, "overall.sessions.completed": 2, "overall.session_ms.count": 2,
        }));
        let by_context = report.each("by_context", "requests.succeeded");
        assert_eq!(json!(by_context), json!({"0k-1k": 8, "1k-2k": 4}), "{api}");
    }
}
