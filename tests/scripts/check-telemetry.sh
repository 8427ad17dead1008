#!/usr/bin/env bash
# Runs a traced soak against the simulator, on loopback, and checks that the report, Prometheus and
# the simulator agree, and that each query of the Grafana dashboard has an answer.
#
# usage: check-telemetry.sh TOKENSTORM PROMETHEUS SECONDS
#
# RATE sets the requests a second, and PORT the first of three ports. Requests are traced for the
# collector that OTEL_EXPORTER_OTLP_ENDPOINT names; without one, for a collector that refuses them.
# Needs curl, jq and ps.
set -euo pipefail

if [[ $# -ne 3 || ! $3 =~ ^[1-9][0-9]*$ || $3 -lt 10 ]]; then
    echo "usage: $0 TOKENSTORM PROMETHEUS SECONDS (at least 10)" >&2
    exit 2
fi
tokenstorm=$1 prometheus=$2 seconds=$3
rate=${RATE:-100} port=${PORT:-19460}
sim=127.0.0.1:$port page=127.0.0.1:$((port + 1)) api=127.0.0.1:$((port + 2))
dashboard=$(dirname "$0")/../../deploy/grafana/tokenstorm.json
dir=$(mktemp -d)
failures=0
echo "Files and logs: $dir"

stop_jobs() {
    local job
    for job in $(jobs -rp); do kill "$job"; done
    wait
}
trap stop_jobs EXIT

get() { curl --silent --fail --noproxy '*' --max-time 10 "$@"; }

wait_for() {
    local _
    for _ in {1..150}; do
        if "$@" >/dev/null; then return; fi
        sleep 0.2
    done
    echo "Gave up waiting for: $*" >&2
    exit 1
}

# The answer's values, as a JSON list.
query() {
    get "http://$api/api/v1/query" --data-urlencode "query=$1" --data-urlencode "time=${2:-}" |
        jq -c '[.data.result[].value[1] | select(. != "NaN") | tonumber]'
}

final() { query "sum(last_over_time($1[10m]))" | jq '.[0] // 0'; }
report() { jq "$1" "$dir/run/summary.json"; }
truth() { jq "$1" "$dir/truth.json"; }
is_scraping() { [[ $(query up) != '[]' ]]; }
saw_the_end() { [[ $(query 'last_over_time(tokenstorm_running[10m])') == '[0]' ]]; }

# agree TITLE A B [RELATIVE_TOLERANCE]
agree() {
    local verdict=ok
    if ! jq -en "($2 - $3 | fabs) <= ${4:-0} * $2" >/dev/null; then
        verdict=DIFFERS
        failures=$((failures + 1))
    fi
    printf '%-8s %-52s %20s %20s\n' "$verdict" "$1" "$2" "$3"
}

cat >"$dir/profile.toml" <<PROFILE
[[endpoint]]
name = "sim"
url = "http://$sim/v1"
model = "sim"
price = { input = 0.15, output = 0.60 }

[load]
rate = $rate
warmup = "2s"
duration = "${seconds}s"

[[request]]
name = "short"
input_tokens = 64
output_tokens = { min = 8, max = 24 }

[[request]]
name = "long"
input_tokens = 256
output_tokens = 32

[budget]
max_spend = 10000

[telemetry]
prometheus = "$page"
PROFILE
cat >"$dir/prometheus.yml" <<CONFIG
scrape_configs:
  - { job_name: tokenstorm, scrape_interval: 2s, static_configs: [{ targets: ["$page"] }] }
CONFIG

"$tokenstorm" sim --listen "$sim" --lifetime "$((seconds + 300))s" --batch 10000 --jitter 30% \
    --fault 500=1% >"$dir/sim.log" 2>&1 &
"$prometheus" --config.file="$dir/prometheus.yml" --storage.tsdb.path="$dir/tsdb" \
    --web.listen-address="$api" >"$dir/prometheus.log" 2>&1 &
wait_for get "http://$sim/truth"
wait_for get "http://$api/-/ready"
wait_for is_scraping

# The metrics page's own port answers 404 to OTLP.
OTEL_EXPORTER_OTLP_ENDPOINT=${OTEL_EXPORTER_OTLP_ENDPOINT:-http://$page} \
    "$tokenstorm" run "$dir/profile.toml" --out "$dir/run" --workers 2 >"$dir/run.log" 2>&1 &
run=$!

echo "Seconds, then resident KiB of the run's process and of each child:"
SECONDS=0 next_look=$((seconds / 20 + 1))
while kill -0 "$run" 2>/dev/null; do
    if ((SECONDS >= next_look)); then
        echo "$SECONDS $(ps -o rss= -p "$run" --ppid "$run" | xargs)"
        next_look=$((next_look + seconds / 20 + 1))
    fi
    if ((SECONDS <= seconds)); then under_load=$(date +%s); fi
    sleep 1
done
wait "$run" || { cat "$dir/run.log"; exit 1; }
get "http://$sim/truth" >"$dir/truth.json"
wait_for saw_the_end

echo "The report, then Prometheus:"
for outcome in succeeded failed cancelled skipped; do
    agree "$outcome" "$(report ".overall.requests.$outcome")" \
        "$(final "tokenstorm_requests_total{phase=\"measured\",outcome=\"$outcome\"}")"
done
agree unknown "$(report .overall.requests.unknown)" "$(final 'tokenstorm_unknown_requests{phase="measured"}')"
agree "server errors" "$(report '.overall.errors.server_error // 0')" \
    "$(final 'tokenstorm_errors_total{phase="measured",kind="server_error"}')"
for type in input output; do
    agree "$type tokens" "$(report ".overall.tokens.$type")" \
        "$(final "tokenstorm_tokens_total{phase=\"measured\",type=\"$type\"}")"
done
agree spend "$(report .spend_usd)" "$(final tokenstorm_spend_usd)" 1e-9
for metric in ttft itl tpot e2e; do
    agree "$metric samples" "$(report ".overall.${metric}_ms.count")" \
        "$(final "tokenstorm_${metric}_seconds_count{phase=\"measured\"}")"
    p95=$(report ".overall.${metric}_ms.p95 / 1000")
    agree "$metric p95" "$p95" "$(final "tokenstorm_latency_seconds{metric=\"$metric\",percentile=\"95\"}")" 1e-9
    buckets="sum by (le) (last_over_time(tokenstorm_${metric}_seconds_bucket{phase=\"measured\"}[10m]))"
    agree "$metric p95 from buckets, within one bucket" "$p95" \
        "$(query "histogram_quantile(0.95, $buckets)" | jq '.[0]')" 0.125
done

echo "The simulator, then ours, over all phases:"
agree "requests, in the report" "$(truth .started)" \
    "$(report '.unmeasured_requests + (.overall.requests | .succeeded + .failed + .cancelled)')"
agree "successes, in Prometheus" "$(truth .completed)" "$(final 'tokenstorm_requests_total{outcome="succeeded"}')"
agree "failures, in Prometheus" "$(truth .failed)" "$(final 'tokenstorm_requests_total{outcome="failed"}')"
agree "output tokens, in Prometheus" "$(truth .completion_tokens)" "$(final 'tokenstorm_tokens_total{type="output"}')"
agree "any request with a traceparent" 1 "$(truth '[.traceparents, 1] | min')"

echo "The dashboard:"
jq -r '.panels[] | .title as $title | .targets[] | [$title, (.expr
    | gsub("\\$__rate_interval"; "1m") | gsub("\\$phase"; "measured") | gsub("\\$[a-z_]+"; ".*"))] | @tsv' \
    "$dashboard" >"$dir/queries.tsv"
while IFS=$'\t' read -r title expression; do
    verdict=ok
    answer=$(query "$expression" "$under_load") || answer='[]'
    if [[ $answer == '[]' ]]; then
        verdict=EMPTY
        failures=$((failures + 1))
    fi
    printf '%-8s %-52s %s\n' "$verdict" "$title" "$answer"
done <"$dir/queries.tsv"

echo "$failures checks failed."
((failures == 0))
