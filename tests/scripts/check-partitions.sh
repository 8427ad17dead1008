#!/usr/bin/env bash
# Cuts the links of a running cluster, both ways and each way alone, and checks the promises: a
# lost worker is noticed, its load moves, no result is lost or doubled, and the cap holds.
#
# usage: check-partitions.sh TOKENSTORM      (as root, on Linux; about two minutes)
#
# Every host is a network namespace made here, with no route out. The worker `far` is 100 ms away,
# and its clock is an hour ahead. Only traffic with the coordinator is cut, so a lost worker can
# still spend. Needs Debian's iproute2, nftables, vde-switch, vde-wirefilter, faketime, curl and jq.
set -euo pipefail

if [[ $# -ne 1 || $EUID -ne 0 ]]; then
    echo "usage, as root: $0 TOKENSTORM" >&2
    exit 2
fi
tokenstorm=$(realpath "$(command -v "$1")")
prefix=tokenstorm-$$ hub=198.18.0.1 rate=30 failures=0
declare -A address=([a]=198.18.0.2 [b]=198.18.0.3 [far]=198.18.0.4)
cd "$(mktemp -d)"
echo "Files and logs: $PWD"

on() { ip netns exec "$prefix-$1" "${@:2}"; }

remove_hosts() {
    local host
    for host in "${!address[@]}" hub; do
        ip netns pids "$prefix-$host" | xargs -r kill -9
        ip netns delete "$prefix-$host"
    done 2>/dev/null
}
trap remove_hosts EXIT

make_hosts() {
    local host
    ip netns add "$prefix-hub"
    on hub ip link set lo up
    on hub ip link add lan up type bridge
    on hub ip address add $hub/24 dev lan
    for host in "${!address[@]}"; do
        ip netns add "$prefix-$host"
        on hub ip link add "to-$host" up master lan type veth peer name eth0 netns "$prefix-$host"
        on "$host" ip address add "${address[$host]}/24" dev eth0
        on "$host" ip link set eth0 up
    done
    on hub nft 'add table ip cuts
        add chain ip cuts in { type filter hook input priority 0; }
        add chain ip cuts out { type filter hook output priority 0; }'
}

# Passes the host's link through a wire that delays each direction. Not every kernel has netem.
delay() {
    local host=$1 one_way_ms=$2 tap
    on hub ip link add detour up type bridge
    for tap in near-end far-end; do on hub ip tuntap add $tap mode tap; done
    on hub ip link set "to-$host" master detour
    on hub ip link set far-end up master detour
    on hub ip link set near-end up master lan
    on hub vde_switch --daemon --hub --tap far-end --sock "$PWD/wire" </dev/null >wire.log 2>&1
    on hub setsid -f sh -c "sleep 600 | wirefilter -v $PWD/wire:tap://near-end -d $one_way_ms" </dev/null >>wire.log 2>&1
}

cut_reports() { on hub nft add rule ip cuts in ip saddr "${address[$1]}" tcp dport 7070 drop; }
cut_orders() { on hub nft add rule ip cuts out ip daddr "${address[$1]}" tcp sport 7070 drop; }
cut_both() { cut_reports "$1" && cut_orders "$1"; }
heal() { on hub nft flush table ip cuts; }

now_ms() { date +%s%3N; }
truth() { on hub curl -fsS --max-time 5 "http://$hub:$port/truth" | jq "$1"; }
bill() { truth '(.prompt_tokens * 10 + .completion_tokens * 100) / 1e6'; }
summary() { jq -c "$1" "$run/summary.json"; }
has_served() { (($(truth .started) >= $1)); }
has_presence() {
    on hub "$tokenstorm" status --json --join $hub:7070 --key key |
        jq -e --arg name "$1" --arg presence "$2" 'any(.workers[]; .name == $name and .presence == $presence)'
}

await() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "FAILED  gave up waiting for: $*"; exit 1; }
        sleep 0.1
    done
}

# check WHAT VALUE CONDITION, where the condition is a jq expression of the value.
check() {
    if jq -e "$3" <<<"$2" >/dev/null; then
        echo "ok      $1: $2"
    else
        echo "FAILED  $1: $2, which fails $3"
        failures=$((failures + 1))
    fi
}

rate_at_server() {
    local before since
    before=$(truth .started) since=$(now_ms)
    sleep 3
    echo $((($(truth .started) - before) * 1000 / ($(now_ms) - since)))
}

# start_run NAME PORT FLAGS...
start_run() {
    run=$1 port=$2
    on hub setsid -f "$tokenstorm" sim --listen "$hub:$port" --ttft 200ms --lifetime 10m >/dev/null
    await truth .
    on hub "$tokenstorm" run --out "$run" --url "http://$hub:$port/v1" --model sim --duration 4m \
        --input-tokens 20 --output-tokens 5 --price-input 10 --price-output 100 "${@:3}" \
        --listen $hub:7070 --key key --expect 3 --wait 1m >"$run.log" 2>&1 &
    coordinator=$!
    await has_served 90
}

make_hosts
delay far 50
"$tokenstorm" keygen key 2>/dev/null
for host in "${!address[@]}"; do
    clock=()
    [[ $host != far ]] || clock=(faketime --exclude-monotonic -f +1h)
    on "$host" setsid -f "${clock[@]}" "$tokenstorm" worker --join $hub:7070 --key key \
        --name "$host" --cores 1 2>"$host.log"
done

echo "Partitions that heal"
start_run healed 8001 --rate $rate --set load.arrivals=constant --max-spend 10
for cut in cut_both cut_reports cut_orders; do
    $cut a
    since=$(now_ms)
    await has_presence a lost
    check "$cut, ms until it is noticed" $(($(now_ms) - since)) '. <= 5500'
    sleep 2
    check "$cut, requests a second from the others" "$(rate_at_server)" ". - $rate | fabs <= 3"
    heal
    await has_presence a live
    sleep 2
done
for host in "${!address[@]}"; do cut_both "$host"; done
sleep 3.5
check "coordinator cut off, requests a second once the leases are over" "$(rate_at_server)" '. == 0'
heal
for host in "${!address[@]}"; do await has_presence "$host" live; done
sleep 2
check "healed, requests a second" "$(rate_at_server)" ". - $rate | fabs <= 3"
on hub "$tokenstorm" stop --join $hub:7070 --key key 2>/dev/null
wait "$coordinator" || true
check "unknown and failed requests" "$(summary '.overall.requests | [.unknown, .failed]')" '. == [0, 0]'
check "requests in the report and at the server" \
    "[$(summary '.overall.requests.succeeded + .unmeasured_requests'), $(truth .started)]" '.[0] == .[1]'
check "requests sent twice" "$(truth .duplicate_prompts)" '. == 0'
check "spend and bill" "[$(summary .spend_usd), $(bill)]" '.[0] - .[1] | fabs < 1e-9'
check "ms that the far worker's median TTFT adds" \
    "$(summary '.by_worker | .far.ttft_ms.p50 - .b.ttft_ms.p50 | round')" '. >= 90 and . <= 130'
check "seconds of timeline and of run" \
    "[$(tail -n1 "$run/timeline.csv" | cut -d, -f1), $(summary '.elapsed_s | ceil')]" '.[0] <= .[1]'

echo "A partition that never heals, under a cap"
start_run capped 8002 --concurrency 24 --max-spend 1
cut_both a
wait "$coordinator" || true
sleep 4
check "how it ended" "$(summary '[.stop_reason, .partial, .lost_workers]')" '. == ["spend_cap", true, ["a"]]'
check "confirmed spend, bill, most that the report allows, cap" \
    "[$(summary .spend_usd), $(bill), $(summary .spend_at_most_usd), 1]" '. == sort'
check "requests reported, at the server, and with the unknown ones" \
    "$(summary "(.overall.requests.succeeded + .unmeasured_requests) as \$sent
        | [\$sent, $(truth .started), \$sent + .overall.requests.unknown]")" '. == sort'
check "requests sent twice" "$(truth .duplicate_prompts)" '. == 0'
((failures == 0))
