#!/usr/bin/env bash
# Packs dist/tokenstorm-VERSION-TARGET.tar.gz and its checksum, and prints the archive's path.
# Usage: deploy/release.sh [BINARY]    With no BINARY, it builds one.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
if (($# == 0)); then
  cargo build --release --locked --manifest-path "$root/Cargo.toml" --bin tokenstorm
fi
binary=${1:-${CARGO_TARGET_DIR:-$root/target}/release/tokenstorm}

version=$("$binary" --version)
name=tokenstorm-${version##* }-$(rustc --print host-tuple)
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
package=$staging/$name

mkdir -p "$package/completions" "$root/dist"
install -m 755 "$binary" "$package/tokenstorm"
cp -R "$root"/{LICENSE,README.md,docs,examples,deploy} "$package"
"$binary" schema >"$package/profile.schema.json"
"$binary" completions bash >"$package/completions/tokenstorm.bash"
"$binary" completions zsh >"$package/completions/_tokenstorm"
"$binary" completions fish >"$package/completions/tokenstorm.fish"

cd "$root/dist"
tar --create --gzip --file "$name.tar.gz" --owner 0 --group 0 --sort name \
  --exclude '*.pem' --exclude .env --exclude runs --directory "$staging" "$name"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$root/dist/$name.tar.gz"
