#!/bin/sh
# Create a Cloudflare Tunnel to Conway's public port. Run it once, on the primary, after `cloudflared tunnel login`.
# It fills ~/.conway-tunnel, which can be copied to a standby as it is.
set -eu

fail() {
    echo "setup.sh: $1" >&2
    exit 2
}

host=${1:-}
port=${2:-8402}
case $host in '' | -* | *[!A-Za-z0-9.-]*) fail "usage: setup.sh HOSTNAME [PORT], such as setup.sh ask.example.com" ;; esac
case $port in *[!0-9]*) fail "the port is a number: the same as paid.port" ;; esac
command -v cloudflared >/dev/null || fail "cloudflared is not installed"

here=$(cd "$(dirname "$0")" && pwd)
umask 077
mkdir -p "$HOME/.conway-tunnel"
cd "$HOME/.conway-tunnel"
[ -f credentials.json ] || cloudflared tunnel create --credentials-file "$PWD/credentials.json" conway
id=$(sed -n 's/.*"TunnelID": *"\([0-9a-f-]*\)".*/\1/p' credentials.json)
[ -n "$id" ] || fail "$PWD/credentials.json names no tunnel"
sed "s/@ID@/$id/; s/@HOST@/$host/; s/@PORT@/$port/" "$here/config.yml" >config.yml
cp "$here/follow.sh" "$here/service.sh" .
cloudflared tunnel --config config.yml ingress validate
cloudflared tunnel --config config.yml route dns "$id" "$host"
echo "Set public_url = \"https://$host\" under [paid], then run $PWD/service.sh"
