#!/usr/bin/env bash
# Checks that `search` lands within 5% of the simulated endpoint's capacity in at most 10 steps.
#
# Usage: tests/scripts/check-search.sh [BINARY]
# Settings: SEEDS (20), JOBS at once (5), STEP length (20s), ARRIVALS (poisson). Needs jq.
set -euo pipefail

binary=${1:-target/release/tokenstorm}
seeds=${SEEDS:-20}
# 16 slots, each busy for 100 + 3 × 100 ms a request.
capacity=40
first_rates=(3 9 25 44 70)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The SLO is loose, so only the growing queue can show the search where the capacity is.
search_once() (
    seed=$1
    first=${first_rates[seed % ${#first_rates[@]}]}
    exec 3< <(exec "$binary" sim --listen 127.0.0.1:0 --lifetime 15m \
        --batch 16 --ttft 100ms --prefill 0s --itl 100ms 2>/dev/null)
    sim=$!
    trap 'kill "$sim"' EXIT
    read -r url <&3
    timeout 10m "$binary" search --url "$url" --model sim --seed "$seed" --out "$work/$seed" \
        --rate "$first" --duration "${STEP:-20s}" --input-tokens 8 --output-tokens 4 \
        --set load.arrivals="${ARRIVALS:-poisson}" --set slo.e2e.p95=60s \
        >"$work/$seed.log" 2>&1 || cat "$work/$seed.log" >&2
    jq -r --arg seed "$seed" --argjson truth "$capacity" '
        (.capacity.rate // 0) as $found | [.study.steps[].level] as $levels
        | (if ($found / $truth - 1 | fabs) <= 0.05001 and ($levels | length) <= 10
           then "ok  " else "MISS" end)
        + " seed \($seed): \($found)/s, by \($levels | join(" "))"
    ' "$work/$seed/summary.json" | tee "$work/$seed.result"
)

for seed in $(seq "$seeds"); do
    while (($(jobs -rp | wc -l) >= ${JOBS:-5})); do sleep 1; done
    search_once "$seed" &
done
wait

landed=$(cat "$work"/*.result | grep -c '^ok' || true)
echo "$landed of $seeds searches landed within 5% of $capacity requests/s"
((landed == seeds))
