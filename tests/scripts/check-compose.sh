#!/usr/bin/env bash
# Builds the image and runs the Compose cluster until a spend cap is used up. On the way it kills a
# worker, kills the coordinator and stops the coordinator. Then it checks the report against the
# simulator's own counts, and removes its containers, volumes, network and image.
#
# usage: check-compose.sh BASE_IMAGE TOKENSTORM
#
# The binary must run on that image. Needs Docker, curl and jq. COMPOSE names the Compose command,
# if it is not "docker compose".
set -euo pipefail

if [[ $# -ne 2 || ! -x $2 ]]; then
    echo "usage: $0 BASE_IMAGE TOKENSTORM (the path of the binary)" >&2
    exit 2
fi
base_image=$1 tokenstorm=$2
read -ra compose_command <<<"${COMPOSE:-docker compose}"
"${compose_command[@]}" version
deploy=$(cd "$(dirname "$0")/../../deploy" && pwd)
dir=$(mktemp -d)
project=tokenstorm-check-$$
usd_per_input_token=0.000001 usd_per_output_token=0.00002 cap_usd=0.6
failures=0
echo "Files and logs: $dir"

export TOKENSTORM_IMAGE=$project PROFILE_DIR=$dir/profiles PROFILE=profile.toml RUN=check
export EU_WORKERS=2 US_WORKERS=1
unset API_KEY OTEL_EXPORTER_OTLP_ENDPOINT COMPOSE_PROFILES

compose() {
    "${compose_command[@]}" --project-name "$project" \
        --file "$deploy/compose/compose.yaml" --file "$dir/override.yaml" "$@" 2>>"$dir/compose.log"
}

build() {
    docker build --quiet --force-rm --file "$deploy/Dockerfile" "$@" \
        --build-arg "RUNTIME_IMAGE=$base_image" --build-arg BINARY=dist/tokenstorm "$dir/context"
}

clean_up() {
    if (($? != 0 && failures == 0)); then tail "$dir/compose.log" >&2 || true; fi
    compose logs --no-color >"$dir/containers.log" || true
    compose down --volumes --timeout 1 || true
    docker image rm "$TOKENSTORM_IMAGE" "$project-build" >/dev/null || true
    rm -rf "$dir/context"
}

get_truth() { curl --silent --fail --noproxy '*' --max-time 10 "http://$sim/truth"; }
has_started() { (($(get_truth | jq .started) >= $1)); }
has_exited() { [[ $(docker inspect --format '{{.State.Status}}' "$coordinator") == exited ]]; }

wait_for() {
    local deadline=$((SECONDS + 180))
    until "$@" >/dev/null; do
        if ((SECONDS > deadline)); then
            echo "Gave up waiting for: $*" >&2
            exit 1
        fi
        sleep 0.5
    done
}

# Six seconds of requests, which is more than the workers can send without a coordinator.
wait_for_more_load() { wait_for has_started "$(get_truth | jq '.started + 60')"; }

# check TITLE A OPERATOR B, where A and B are jq expressions on the facts
check() {
    local verdict=ok a b
    a=$(jq -c "$2" "$dir/facts.json") b=$(jq -c "$4" "$dir/facts.json")
    if [[ $a == null || $b == null ]] || ! jq -en "$a $3 $b" >/dev/null; then
        verdict=FAILED
        failures=$((failures + 1))
    fi
    printf '%-7s %-56s %s %s %s\n' "$verdict" "$1" "$a" "$3" "$b"
}

mkdir -p "$dir/context/dist"
install -m 755 "$tokenstorm" "$dir/context/dist/tokenstorm"
install -d -m 755 "$PROFILE_DIR"
install -m 644 /dev/stdin "$PROFILE_DIR/$PROFILE" <<PROFILE
[endpoint]
url = "http://sim:8000/v1"
model = "sim"
price = { input = $(jq -n "$usd_per_input_token * 1e6"), output = $(jq -n "$usd_per_output_token * 1e6") }

[load]
rate = 10
region_weights = { eu = 2, us = 1 }

[request]
input_tokens = 40
output_tokens = 50

[budget]
max_spend = $cap_usd
PROFILE
echo 'services: { sim: { ports: ["127.0.0.1::8000"] } }' >"$dir/override.yaml"

trap clean_up EXIT
# Without BuildKit the first stage stays behind as an image, so it gets a name to remove it by.
build --target build --tag "$project-build"
build --tag "$TOKENSTORM_IMAGE"
compose up --detach
sim=$(compose port sim 8000)
coordinator=$(compose ps --quiet coordinator)
mapfile -t eu_workers < <(compose ps --quiet worker-eu)
wait_for get_truth
wait_for_more_load

echo "Killing a worker."
docker kill "${eu_workers[0]}" >/dev/null
wait_for_more_load

for ending in kill stop; do
    echo "Coordinator: $ending, then start."
    compose "$ending" coordinator
    wait_for has_exited
    compose start coordinator
    wait_for_more_load
done

echo "Waiting for the budget to run out."
wait_for has_exited
docker cp "$coordinator:/runs/$RUN" "$dir/run"
get_truth >"$dir/truth.json"
jq --slurp --slurpfile report "$dir/run/summary.json" --slurpfile truth "$dir/truth.json" \
    --argjson status "$(docker inspect --format '{{.State.ExitCode}}' "$coordinator")" "
    {rows: ., report: \$report[0], truth: \$truth[0], status: \$status}
    | .counts = .report.overall.requests
    | .sent = .report.unmeasured_requests + .counts.succeeded + .counts.failed + .counts.cancelled
    | .bill = .truth.prompt_tokens * $usd_per_input_token + .truth.completion_tokens * $usd_per_output_token
    | .successes = [.rows[] | select(.phase == \"measured\" and .outcome == \"succeeded\")]
    " "$dir/run/requests.jsonl" >"$dir/facts.json"

jq -c .counts "$dir/facts.json"
check "the exit status" .status == 0
check "the run finished" .report.finished == true
check "the killed worker is reported" '.report.lost_workers | length' '>=' 1
check "both regions sent" '[.successes[].region] | unique' == '["eu", "us"]'
check "outcomes add up" '.counts | del(.scheduled) | add' == .counts.scheduled
check "each success has one row" '.successes | map(.index) | unique | length' == .counts.succeeded
check "no prompt reached the endpoint twice" .truth.duplicate_prompts == 0
check "the endpoint saw all that is reported as sent" .sent '<=' .truth.started
check "whatever else it saw is reported as unknown" '.truth.started - .sent' '<=' .counts.unknown
check "it made every output token reported" .report.overall.tokens.output '<=' .truth.completion_tokens
check "the bill is within the reported bound" '.bill - 1e-9' '<=' .report.spend_at_most_usd
check "that bound is within the cap" .report.spend_at_most_usd '<=' "$cap_usd"
check "most of the cap was used" .bill '>=' "$cap_usd / 2"

echo "$failures checks failed."
((failures == 0))
