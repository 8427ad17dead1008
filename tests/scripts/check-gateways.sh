#!/usr/bin/env bash
# Runs through real gateways in front of a llama.cpp server: nginx (TLS, mutual TLS, HTTP/2, gzip,
# buffering), squid, and LiteLLM's proxy with a rate limit and a budget.
#
# usage: check-gateways.sh HOST:PORT MODEL      (llama.cpp, on a loopback address)
#
# TOKENSTORM and LITELLM name the binaries, and PORT the first of ten ports. Needs nginx, squid,
# openssl, curl and jq.
set -euo pipefail

if [[ $# -ne 2 ]]; then
    echo "usage: $0 HOST:PORT MODEL" >&2
    exit 2
fi
backend=$1 model=$2 port=${PORT:-19500}
tokenstorm=$(realpath "$(command -v "${TOKENSTORM:-tokenstorm}")") litellm=${LITELLM:-litellm}
tls=$port mutual=$((port + 1)) gzip=$((port + 2)) buffered=$((port + 3))
squid=$((port + 4)) gateway=$((port + 5)) cluster=$((port + 6)) closed=$((port + 9))
dir=$(mktemp -d)
chmod 755 "$dir"
cd "$dir"
echo "Files and logs: $dir"
unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY
password=$(openssl rand -hex 12)
export GATEWAY_KEY=sk-$password PROXY_LOGIN=me:$password

stop_jobs() {
    local job
    for job in $(jobs -rp); do kill "$job"; done
    wait
}
trap stop_jobs EXIT

wait_for() {
    local _
    for _ in {1..600}; do
        if (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; then return; fi
        sleep 0.2
    done
    echo "Nothing listens on port $1." >&2
    exit 1
}

failures=0
# check WHAT COMMAND...
check() {
    if "${@:2}" >/dev/null; then echo "ok      $1"; else echo "FAILED  $1" && failures=$((failures + 1)); fi
}
# run NAME URL FLAGS...
run() {
    timeout 180 "$tokenstorm" run --out "$1" --url "$2" --input-tokens 16 --output-tokens 8 --set slo.baseline=false \
        "${@:3}" >"$1.log" 2>&1 || true
}
has() { jq -e "$2" "$1/summary.json"; }
succeeds() {
    run "$@" --requests 4 --concurrency 2
    check "$1" has "$1" '.overall.requests.succeeded == 4 and .overall.itl_ms.count > 0'
}
# refuses NAME CAUSE URL FLAGS...
refuses() {
    local began=$SECONDS
    run "$1" "${@:3}" --model "$model" --requests 4
    check "$1: says \"$2\"" grep -qF "$2" <(tr -s ' \n' ' ' <"$1.log")
    check "$1: within 10 s" test $((SECONDS - began)) -le 10
}

for name in server ca stranger; do
    openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj "/CN=$name" -keyout $name.key -out $name.pem 2>/dev/null
done
openssl req -newkey rsa:2048 -nodes -subj /CN=me -keyout me.key 2>/dev/null |
    openssl x509 -req -CA ca.pem -CAkey ca.key -days 1 -out me.pem 2>/dev/null

cat >nginx.conf <<END
daemon off; master_process off; pid $dir/nginx.pid; events {}
http {
    log_format short '\$server_port \$server_protocol \$gzip_ratio \$ssl_client_s_dn \$http_x_request_id';
    access_log $dir/nginx.log short;
    client_body_temp_path $dir; proxy_temp_path $dir; fastcgi_temp_path $dir; uwsgi_temp_path $dir; scgi_temp_path $dir;
    ssl_certificate $dir/server.pem; ssl_certificate_key $dir/server.key; ssl_protocols TLSv1.2 TLSv1.3;
    proxy_buffering off; proxy_ignore_headers X-Accel-Buffering;
    server { listen 127.0.0.1:$tls ssl http2; location / { proxy_pass http://$backend; } }
    server {
        listen 127.0.0.1:$mutual ssl; ssl_verify_client on; ssl_client_certificate $dir/ca.pem;
        location / { proxy_pass http://$backend; }
    }
    server {
        listen 127.0.0.1:$gzip; gzip on; gzip_types *; gzip_min_length 0;
        location / { proxy_pass http://$backend; }
    }
    server {
        # With buffering on, nothing flushes the compressor.
        listen 127.0.0.1:$buffered; gzip on; gzip_types *; gzip_min_length 0;
        location / { proxy_pass http://$backend; proxy_buffering on; }
    }
}
END
nginx -e "$dir/nginx.err" -c "$dir/nginx.conf" &

echo "me:$(openssl passwd -apr1 -stdin <<<"$password")" >passwords
echo "127.0.0.1 llm.test" >hosts
install -m 666 /dev/null squid.log
cat >squid.conf <<END
http_port 127.0.0.1:$squid
hosts_file $dir/hosts
auth_param basic program $(find /usr/lib*/squid -name basic_ncsa_auth) $dir/passwords
acl known proxy_auth REQUIRED
http_access allow known
access_log stdio:$dir/squid.log
cache_log /dev/null
pid_filename none
cache deny all
pinger_enable off
shutdown_lifetime 0 seconds
END
squid -N -f squid.conf 2>squid.err &

cat >litellm.yaml <<END
model_list:
  - model_name: limited
    litellm_params: {model: hosted_vllm/$model, api_base: "http://$backend/v1", api_key: none, rpm: 8}
  - model_name: budgeted
    litellm_params:
      {model: openai/$model, api_base: "http://$backend/v1", api_key: none,
       input_cost_per_token: 0.00001, output_cost_per_token: 0.00004}
router_settings:
  num_retries: 0
  optional_pre_call_checks: [enforce_model_rate_limits]
  provider_budget_config: {openai: {budget_limit: 0.025, time_period: 1d}}
general_settings: {master_key: os.environ/GATEWAY_KEY}
END
LITELLM_LOCAL_MODEL_COST_MAP=True "$litellm" --config litellm.yaml --host 127.0.0.1 --port $gateway --telemetry False \
    >litellm.log 2>&1 &

echo "nginx"
wait_for "$tls"
trust=(--set endpoint.ca_file=server.pem)
identity=(--set endpoint.client_cert_file=me.pem --set endpoint.client_key_file=me.key)
succeeds self-signed "https://127.0.0.1:$tls" "${trust[@]}" --header 'X-Request-Id: {{request}}'
check "its log has the records' ids" grep -F "$(tail -n1 self-signed/requests.jsonl | jq -r .request_id)" nginx.log
succeeds insecure "https://127.0.0.1:$tls" --insecure
succeeds http2 "https://127.0.0.1:$tls" "${trust[@]}" --set endpoint.http2=true --header 'Host: llm.test'
check "it was HTTP/2" grep "^$tls HTTP/2" nginx.log
succeeds mutual-tls "https://127.0.0.1:$mutual" "${trust[@]}" "${identity[@]}"
check "it saw our certificate" grep "^$mutual .* CN=me" nginx.log
succeeds gzip "http://127.0.0.1:$gzip" --header 'Accept-Encoding: gzip'
check "it was compressed" grep -E "^$gzip HTTP/1.1 [0-9]" nginx.log
run buffered "http://127.0.0.1:$buffered" --header 'Accept-Encoding: gzip' --requests 4 --set request.output_tokens=24
check "a buffered stream is named" has buffered 'any(.findings[]; .kind | test("buffer"))'
refuses wrong-ca "ca_file" "https://127.0.0.1:$tls" --set endpoint.ca_file=stranger.pem
refuses no-certificate "SSL certificate" "https://127.0.0.1:$mutual" "${trust[@]}"
refuses wrong-certificate "SSL certificate" "https://127.0.0.1:$mutual" "${trust[@]}" \
    --set endpoint.client_cert_file=stranger.pem --set endpoint.client_key_file=stranger.key
refuses wrong-key "is not the key of" "https://127.0.0.1:$mutual" "${trust[@]}" \
    --set endpoint.client_cert_file=ca.pem --set endpoint.client_key_file=me.key

echo "squid"
wait_for "$squid"
through=(--set "endpoint.proxy=http://127.0.0.1:$squid")
succeeds forwarded "http://llm.test:$gzip" "${through[@]}" --set endpoint.proxy_auth.env=PROXY_LOGIN
HTTPS_PROXY=http://$PROXY_LOGIN@127.0.0.1:$squid succeeds tunnelled "https://llm.test:$mutual" "${trust[@]}" "${identity[@]}"
check "the variable was announced" grep "as HTTPS_PROXY says" tunnelled.log
refuses no-login "proxy" "https://llm.test:$tls" "${through[@]}"
refuses no-plain-login "proxy_auth" "http://llm.test:$gzip" "${through[@]}"
refuses no-proxy "through the proxy" "http://llm.test:$gzip" --set "endpoint.proxy=http://127.0.0.1:$closed"
"$tokenstorm" keygen key 2>/dev/null
TOKENSTORM_PROXY=http://$PROXY_LOGIN@127.0.0.1:$squid "$tokenstorm" worker --join "llm.test:$cluster" --key key 2>worker.log &
succeeds proxied-worker "http://$backend" --listen "127.0.0.1:$cluster" --key key --expect 1 --wait 20s

echo "LiteLLM"
wait_for "$gateway"
url=http://127.0.0.1:$gateway/v1
from_command=(--set 'endpoint.api_key_command=["printenv", "GATEWAY_KEY"]')
priced=(--model budgeted --price-input 10 --price-output 40 --max-spend 1)
refuses wrong-command "the key command \`false\` failed" "$url" --set 'endpoint.api_key_command=["false"]'
run wrong-model "$url" "${from_command[@]}" --model gpt
check "a wrong model shows the list" has wrong-model '.reason | test("lists .*budgeted")'
run limited "$url" "${from_command[@]}" --model limited --rate 2 --requests 24 &
sleep 2
ps -eo args >processes.log
wait $!
check "its rate limit is the bound" has limited '.quota[0] | .bound == "requests" and .rate_limited > 0'
check "it states the limit" has limited 'any(.quota[0].limits[]; .unit == "requests" and .limit == 8)'
run within-budget "$url" "${from_command[@]}" "${priced[@]}" --requests 8
sleep 2
theirs=$(curl -fsS -H @<(echo "Authorization: Bearer $GATEWAY_KEY") "http://127.0.0.1:$gateway/provider/budgets" | jq .providers.openai.spend)
check "our spend of \$$(jq .spend_usd within-budget/summary.json) is its \$$theirs" has within-budget "(.spend_usd - $theirs | fabs) < 1e-9"
run past-budget "$url" "${from_command[@]}" "${priced[@]}" --requests 100
check "a spent budget stops the run" has past-budget '.stop_reason == "quota"'

key_line=$(sed -n 5p me.key)
check "no secret is in an output or a process list" \
    test -z "$(grep -rlF -e "$password" -e "$key_line" --exclude='*.key' --exclude=litellm.log .)"
((failures == 0))
