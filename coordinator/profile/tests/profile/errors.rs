use crate::*;

#[test]
fn an_error_shows_its_line_and_the_fix() {
    assert_eq!(
        error(&with_load("concurency = 5"), &[]),
        "p.toml:5:1: unknown key `concurency`: did you mean `concurrency`?\n 5 | concurency = 5\n   | ^^^^^^^^^^"
    );
}

#[test]
fn a_byte_order_mark_and_crlf_do_not_shift_the_caret() {
    assert_eq!(
        error(
            &format!("\u{feff}{}", with_load("rate = 5\nduration = 30")).replace('\n', "\r\n"),
            &[]
        ),
        "p.toml:6:12: `duration` needs a unit: write \"30s\" or \"30ms\"\n 6 | duration = 30\n   |            ^^"
    );
}

#[test]
fn bad_loads_are_refused() {
    for (lines, expected) in [
        ("rate = 5\nconcurrency = 2", "6:15: `concurrency` cannot go with `rate`"),
        ("rate = 5", "4:1: the load never ends"),
        ("duration = '1s'", "there is no load"),
        ("rate =\u{a0}5", "no-break"),
        ("rate = nan", "5:8: nan and inf"),
        ("rate = 0", "must be from 0.00001"),
        ("rate = -1", "must be from 0.00001"),
        ("concurrency = 0", "whole number from 1 to 2000000"),
        ("concurrency = 1.5", "whole number"),
        ("concurrency = '5'", "without quotes"),
        ("concurrency = 99999999999999999999999", "too large"),
        ("users = 5", "did you mean `concurrency`?"),
        ("seed = 5", "goes at the top"),
        ("rate = 5\nduration = 10s", "go in quotes"),
        ("rate = 5\nduration = “10s”", "straight quotes"),
        ("rate = 5\nduration = '10M'", "must be a time"),
        ("rate = 5\nduration = '-1s'", "cannot be negative"),
        ("rate = 5\nduration = '0s'", "longer than zero"),
        ("rate = 5\nthink_time = '1s'", "goes with `concurrency`, not `rate`"),
        ("rate = 5\narrivals = 'poison'", "did you mean \"poisson\"?"),
        ("rate = 5\narrivals = 'gamma'", "`burstiness` is missing"),
        ("concurrency = 5\nstart = 'fast'", "\"at-once\""),
        ("trace = 'none.csv'", "relative to the profile"),
        ("stage = [{ rate = 1 }, { rate = 2 }]", "`duration` is missing"),
        ("stage = [{ rate = 0, duration = '1s' }]", "every stage"),
        ("stage = [{ rate = 1, duration = '1s' }, { concurrency = 2 }]", "cannot go with `rate`"),
        ("rate = 9\nstage = [{ rate = 1, duration = '1s' }]", "has no effect beside stages"),
        ("warmup = '1s'\nstage = [{ name = 'warmup', rate = 1 }]", "is taken"),
    ] {
        assert_says(&error(&with_load(lines), &[]), expected);
    }
}

#[test]
fn bad_endpoints_requests_and_objectives_are_refused() {
    for (lines, expected) in [
        ("temperature = 1", "write body = { temperature"),
        (
            "body = { max_tokens = 5 }",
            "4:23: `max_tokens` cannot be set in `body`: use the `output_tokens`",
        ),
        ("body = '{\"options\": {\"num_predict\": -1}}'", "use the `output_tokens`"),
        ("body = { generation_config.candidate_count = 1.5 }", "must be a whole number"),
        ("body = { options = 1 }", "must be a table"),
        ("body = { stream = false }", "use the `stream`"),
        ("body = { n = '5' }", "whole number"),
        ("headers = { 'a b' = 'c' }", "header's name"),
        ("headers = { a = \"b\\r\\nc: d\" }", "on one line"),
        ("region.eu.url = 'localhost:8000'", "must start with http://"),
        ("api = 'custom'\ncustom = { template = { q = '{{promt}}' } }", "unknown placeholder"),
        ("api = 'openai-embeddings'\n[request]\nstream = true", "does not stream"),
        ("[request]\nmax_tokens = 5", "did you mean `output_tokens`?"),
        ("[request]\n[request]", "double brackets"),
        ("[request]\nprompt = 'a'\ninput_tokens = 5", "cannot go with"),
        ("[request]\noutput_tokens = { min = 9, max = 5 }", "`max` is below `min`"),
        ("[request]\ninput_tokens = 10_000_001", "to 10000000"),
        ("[request]\nweight = 0", "must be a number from"),
        ("[request]\nchecks.regex = '('", "unclosed group"),
        ("[request]\nchecks.expected = true", "needs a `dataset`"),
        ("[[request]]\nname = 'a'\n[[request]]\nname = 'a'", "7:8: `name` \"a\" is taken"),
        ("[slo]\nerror_rate = 0.01", "ambiguous: write \"1%\" or \"0.01%\""),
        ("[slo]\ngoodput = '101%'", "from \"0%\" to \"100%\""),
        ("[slo]\nttft = '1s'", "{ p95 = "),
        ("[slo]\nttft = { mean = '1s' }", "at a percentile"),
        ("[slo]\nttft = { p99 = '1s', p99.9 = '2s' }", "write p99.9 as p999"),
        ("[slo]\nttft = { p999 = '1s', 'p99.9' = '2s' }", "given twice"),
        ("[slo]\ncost_per_request = 1", "has a `price`"),
        ("[slo]\nitl.p95 = '1s'\n[request]\nstream = false", "5:1: `itl` can only be measured"),
        ("[stop]\nslo_missed_for = '1m'", "needs an objective"),
        ("[budget]\nmax_spend = 5", "price of endpoint \"default\" is unknown"),
        ("[budget]\nmax_spend = 1_000_001", "from 0 to 1000000"),
        ("[budget]\nmax_spend = 0", "above zero"),
        ("[budget]\nmax_spend = '$5'", "a number without quotes, or \"unlimited\""),
    ] {
        assert_says(&error(&with(lines), &[]), expected);
    }
}

#[test]
fn too_many_request_types_are_refused() {
    assert_says(&error(&with(&"[[request]]\n".repeat(1001)), &[]), "the limit is 1000");
}

#[test]
fn an_empty_profile_is_refused() {
    assert_says(&error("", &[]), "p.toml: there is no endpoint");
}

#[test]
fn a_cap_ends_a_load_only_if_the_load_uses_it_up() {
    let capped = |price| try_load(&with_load("rate = 1\n[budget]\nmax_spend = 1"), &[price]);
    assert!(capped("endpoint.price={input=1,output=1}").is_ok());
    assert!(capped("endpoint.price.per_hour=1").is_ok());
    let free = capped("endpoint.price={input=0,output=0}").unwrap_err();
    assert_says(&free.to_string(), "never ends");
}

#[test]
fn no_damage_to_a_profile_panics_or_reaches_the_terminal() {
    let text = tokenstorm_profile::STARTER;
    let damage = ["é", "\u{1b}", "\"", "\r", "[", "=", "."];
    for (index, (at, _)) in text.char_indices().enumerate() {
        let damaged = [&text[..at], damage[index % damage.len()], &text[at..]].concat();
        for text in [&damaged, &damaged[..damaged.floor_char_boundary(at + 2)]] {
            if let Err(error) = try_load(text, &[]) {
                assert!(!error.to_string().contains(['\u{1b}', '\r']), "{error:?}");
            }
        }
    }
}

#[test]
fn a_metrics_page_is_named_once_and_takes_only_labels_after_a_hash() {
    for (urls, expected) in [
        ("'http://a/m#0,1'", "takes only labels"),
        ("'http://a/m#api_key=x'", "takes only labels"),
        ("'http://me:1#a=b@host/m'", "takes only labels"),
        ("['http://a/m', 'http://a/m']", "names a page twice"),
    ] {
        assert_says(&error(&with(&format!("gpu_metrics_urls = {urls}")), &[]), expected);
    }
}
