#!/usr/bin/env bash
# Runs small agents against two llama.cpp servers behind nginx. With each session kept on one
# server, the cache must serve nearly its ideal. With round-robin it must fall, and routing be named.
#
# usage: check-cache.sh HOST:PORT HOST:PORT MODEL      (llama.cpp, on loopback addresses)
#
# Each server needs room for 1,024 tokens a slot. TOKENSTORM names the binary, and PORT the first of
# two ports. Needs nginx and jq.
set -euo pipefail

if [[ $# -ne 3 ]]; then
    echo "usage: $0 HOST:PORT HOST:PORT MODEL" >&2
    exit 2
fi
first=$1 second=$2 model=$3 sticky=${PORT:-19520}
round_robin=$((sticky + 1))
tokenstorm=$(realpath "$(command -v "${TOKENSTORM:-tokenstorm}")")
dir=$(mktemp -d)
chmod 755 "$dir"
cd "$dir"
echo "Files and logs: $dir"
unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY

cat >nginx.conf <<END
daemon off; master_process off; pid $dir/nginx.pid; events {}
http {
    access_log off; proxy_buffering off; proxy_http_version 1.1;
    client_body_temp_path $dir/temp; proxy_temp_path $dir/temp; fastcgi_temp_path $dir/temp;
    uwsgi_temp_path $dir/temp; scgi_temp_path $dir/temp;
    add_header X-Backend \$upstream_addr;
    upstream sticky { hash \$http_x_session_id; server $first; server $second; }
    upstream round_robin { server $first; server $second; }
    server { listen 127.0.0.1:$sticky; location / { proxy_pass http://sticky; } }
    server { listen 127.0.0.1:$round_robin; location / { proxy_pass http://round_robin; } }
}
END
nginx -c "$dir/nginx.conf" -e "$dir/nginx.log" &
nginx_pid=$!
trap 'kill "$nginx_pid"; wait' EXIT
for _ in {1..50}; do
    if (exec 3<>"/dev/tcp/127.0.0.1/$round_robin") 2>/dev/null; then break; fi
    sleep 0.1
done

cat >profile.toml <<END
[endpoint]
url = "http://127.0.0.1:$sticky/v1"
model = "$model"
backend_header = "X-Backend"
headers = { X-Session-ID = "{{session}}" }

[load]
concurrency = 1
requests = 10

[request]
input_tokens = 200
output_tokens = 8
agent = { steps = 5, tool_time = "0s", tool_result_tokens = 100 }
END

failures=0
# check RUN WHAT CONDITION
check() {
    if jq -e "[.findings[].kind] as \$findings | .overall.cache | $3" "$1/summary.json" >/dev/null; then
        echo "ok      $1: $2"
    else
        echo "FAILED  $1: $2"
        failures=$((failures + 1))
    fi
}
# run NAME PORT
run() {
    timeout 600 "$tokenstorm" run profile.toml --out "$1" --url "http://127.0.0.1:$2/v1" --timeout 3m >"$1.log" 2>&1 || true
    jq -c '.overall.cache' "$1/summary.json"
}

run sticky "$sticky"
check sticky "most of each prompt can be reused" '.ideal_hit_share > 0.6'
check sticky "the hits are within a point of the ideal" '.ideal_hit_share - .hit_share < 0.01'
check sticky "no misses are reported" "\$findings | index(\"cache_misses\") == null"

run round-robin "$round_robin"
ideal=$(jq .overall.cache.ideal_hit_share sticky/summary.json)
check round-robin "the ideal is the same within 3 points" "(.ideal_hit_share - $ideal | fabs) < 0.03"
check round-robin "the hits fall by over 10 points" '.ideal_hit_share - .hit_share > 0.1'
check round-robin "a server still has the prompt from two calls ago" '.hit_share > 0.3'
check round-robin "routing has nine tenths of the loss" '.lost_to.routing > 0.9 * (.ideal_hit_share - .hit_share)'
check round-robin "no other cause is named" '.lost_to.eviction + .lost_to.expiry == 0'
check round-robin "the report says so" "\$findings | index(\"cache_routing\") != null"
((failures == 0))
