#!/usr/bin/env bash
# Runs a 60/30/10 mix on a coordinator and three separately started workers in two regions, and
# checks that the token totals are the server's own.
#
# usage: check-real-server.sh URL MODEL      (URL as in http://127.0.0.1:8080/v1)
#
# The server's totals come from llama.cpp's /metrics, so give it no other work meanwhile. For any
# other server they are the usage that passes through a relay, which needs socat and plain HTTP.
# TOKENSTORM names the binary, API the API, REQUESTS a multiple of 10, and PORT the first of two
# ports. Needs curl and jq.
set -euo pipefail

if [[ $# -ne 2 || ! $1 =~ ^(https?://)([^/]+)(.*)$ ]]; then
    echo "usage: $0 URL MODEL" >&2
    exit 2
fi
url=$1 model=$2 scheme=${BASH_REMATCH[1]} host=${BASH_REMATCH[2]} path=${BASH_REMATCH[3]}
tokenstorm=${TOKENSTORM:-tokenstorm} requests=${REQUESTS:-20} port=${PORT:-19470}
dir=$(mktemp -d)
echo "Files and logs: $dir"

stop_jobs() {
    local job
    for job in $(jobs -rp); do kill "$job"; done
    wait
}
trap stop_jobs EXIT

# Each prints the input and output tokens so far.
totals_from_metrics() {
    curl -fsS --max-time 10 "$scheme$host/metrics" | awk '
        $1 == "llamacpp:prompt_tokens_total" { input = $2 }
        $1 == "llamacpp:tokens_predicted_total" { output = $2 }
        END { if (input == "") exit 1; printf "%d %d\n", input, output }'
}
totals_from_relay() {
    { grep -aoE '"(prompt_tokens|completion_tokens|prompt_eval_count|eval_count)": ?[0-9]+' "$dir/replies" || true; } |
        awk -F: '/prompt/ { input += $2; next } { output += $2 } END { printf "%d %d\n", input, output }'
}

if totals_from_metrics >/dev/null 2>&1; then
    # That counter leaves out what the server read from its cache.
    totals=totals_from_metrics input='.input_tokens - .cached_tokens'
elif [[ $scheme == http:// && $host == *:* ]]; then
    totals=totals_from_relay input=.input_tokens url=http://127.0.0.1:$((port + 1))$path
    touch "$dir/replies"
    socat -R "$dir/replies" "TCP-LISTEN:$((port + 1)),bind=127.0.0.1,reuseaddr,fork" "TCP:$host" 2>"$dir/relay.log" &
else
    echo "This server has no llama.cpp /metrics, and the relay needs a URL like http://HOST:PORT/v1." >&2
    exit 2
fi

cat >"$dir/profile.toml" <<'END'
request = [
    { name = "short", weight = 60, input_tokens = 30, output_tokens = { min = 8, max = 16 } },
    { name = "medium", weight = 30, input_tokens = 100, output_tokens = 24 },
    { name = "long", weight = 10, input_tokens = 300, output_tokens = 32, stream = false },
]
END
"$tokenstorm" keygen "$dir/key" 2>/dev/null
for worker in eu-1 eu-2 us-1; do
    "$tokenstorm" worker --join "127.0.0.1:$port" --key "$dir/key" --cores 1 \
        --name $worker --region "${worker%-*}" 2>"$dir/$worker.log" &
done

read -r input_before output_before < <($totals)
"$tokenstorm" run "$dir/profile.toml" --out "$dir/run" --url "$url" --model "$model" \
    --api "${API:-openai-chat}" --concurrency 4 --requests "$requests" --timeout 3m \
    --listen "127.0.0.1:$port" --key "$dir/key" --expect eu=2,us=1 --wait 30s
read -r input_after output_after < <($totals)

failures=0
same() {
    if [[ $2 == "$3" ]]; then
        echo "ok      $1: $2"
    else
        echo "FAILED  $1: $2 in the report, not $3"
        failures=$((failures + 1))
    fi
}
summary() { jq -c "$1" "$dir/run/summary.json"; }
records() { jq -s "$1" "$dir/run/requests.jsonl"; }

echo
same "successes by type" "$(summary '[.by_request["short", "medium", "long"].requests.succeeded]')" \
    "[$((requests * 6 / 10)),$((requests * 3 / 10)),$((requests / 10))]"
same "workers with results" "$(summary '.by_worker | keys')" '["eu-1","eu-2","us-1"]'
same "input tokens, with the probe's" "$(records "map($input) | add")" $((input_after - input_before))
same "output tokens, with the probe's" "$(records 'map(.output_tokens) | add')" $((output_after - output_before))
for kind in input output; do
    same "measured $kind tokens" "$(summary ".overall.tokens.$kind")" \
        "$(records "map(select(.phase == \"measured\").${kind}_tokens) | add")"
done
((failures == 0))
