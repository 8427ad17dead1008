#!/usr/bin/env bash
# Searches a real endpoint, then runs the load that it found for five times its confirmation's length.
# Each of those runs must pass. It needs a machine that is otherwise idle, and jq.
#
# Usage: tests/scripts/check-search.sh BINARY FLAGS...
# FLAGS are those of `run`, with an SLO and no load. Settings: SEARCHES (3), AXIS (rate), FIRST (1).
set -euo pipefail

binary=$1
shift
axis=${AXIS:-rate}
work=$(mktemp -d)
echo "reports are in $work"

held=0
for seed in $(seq "${SEARCHES:-3}"); do
    search=$work/search-$seed
    "$binary" search "$@" "--$axis" "${FIRST:-1}" --seed "$seed" --out "$search" >"$search.log" 2>&1 || true
    jq -r '"search: \(.reason) It took \(.elapsed_s | round) s."' "$search/summary.json"
    level=$(jq -e ".capacity.$axis" "$search/summary.json") || continue
    seconds=$(jq '.overall.duration_s * 5 | ceil' "$search/summary.json")
    run=$work/run-$seed
    if "$binary" run "$@" "--$axis" "$level" --duration "${seconds}s" --seed "10$seed" --out "$run" >"$run.log" 2>&1; then
        held=$((held + 1))
    fi
    jq -r --arg seconds "$seconds" '"  \($seconds) s at that load: \(.verdict). \(.reason)"' "$run/summary.json"
done
echo "$held of ${SEARCHES:-3} held"
((held == ${SEARCHES:-3}))
