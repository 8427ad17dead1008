#!/usr/bin/env bash
# Shows that the simulation can fail: plants one bug at a time in a copy of the source, and
# expects the simulation to catch each.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
copy=$root/target/planted
mkdir -p "$copy"
tar -C "$root" --exclude=./target --exclude=./.git --exclude=./runs --exclude=./tests/fuzz -c . | tar -C "$copy" -xm
cd "$copy"

plant() {
  local name=$1 file=$2 right=$3 wrong=$4 source output
  source=$(<"$root/$file")
  [[ $source == *"$right"* ]] || { echo "$name: $file no longer has: $right" >&2; exit 1; }
  printf '%s\n' "${source/"$right"/"$wrong"}" >"$file"
  cargo test --quiet --test simulation --no-run 2>build.log || { cat build.log >&2; exit 1; }
  if output=$(cargo test --quiet --test simulation no_result_is_lost 2>&1); then
    echo "$name: NOT CAUGHT" >&2
    exit 1
  fi
  echo "$name: caught at $(grep -o -m1 'SEED=[0-9]*' <<<"$output"): $(grep -m1 -A1 'panicked at' <<<"$output" | tail -n1)"
  cp "$root/$file" "$file"
}

plant "escrow frees a lost worker's grant" coordinator/src/machine/escrow.rs \
  'members.iter().map(|member| member.log.account.committed())' \
  'members.iter().map(|m| if m.is_present() { m.log.account.committed() } else { m.log.account.spent })'
plant "escrow forgets what is in flight" worker/src/machine/budget.rs \
  'self.account.unreported() - self.reserved' \
  'self.account.unreported()'
plant "a repeated frame is counted again" coordinator/src/machine/cluster/membership.rs \
  '(member.is_ready(), None);' \
  '(member.is_ready(), frame.results.as_ref().and_then(|results| results.try_into().ok()));'
plant "a repeated lease is obeyed again" worker/src/machine/lease.rs \
  'lease.sequence <= self.acked_lease' \
  'lease.sequence < self.acked_lease'
plant "messages leave before their commit is durable" coordinator/src/machine/mod.rs \
  '.map_or(Ok(()), store)?;' \
  '.map_or(Ok(()), store).ok();'
plant "load starts after a probe has failed" coordinator/src/machine/planner/probe.rs \
  'if log.cap.is_none() || (overran' \
  'if log.cap.is_some() || (overran'
plant "a 500 is taken to be free" common/src/reply.rs \
  '400..=498 | 503 | 529' \
  '400..=529'
plant "a 503 is charged for" common/src/reply.rs \
  '400..=498 | 503 | 529' \
  '400..=498'
plant "added input is reserved only once" common/src/tariff.rs \
  'ADDED_TOKENS_MARGIN: u64 = 2' \
  'ADDED_TOKENS_MARGIN: u64 = 1'
