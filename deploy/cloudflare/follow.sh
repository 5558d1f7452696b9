#!/bin/sh
# Keep the tunnel connected only while this machine is the active node.
# Cloudflare sends a request to any connector of a tunnel, whether or not something answers behind it.
set -u
cd "$(dirname "$0")" || exit 2
origin=$(sed -n 's/^ *service: \(http:.*\)/\1/p' config.yml)
every=${1:-2}
pid=
misses=0

disconnect() {
    [ -n "$pid" ] || return 0
    kill "$pid" 2>/dev/null
    wait "$pid"
    pid=
}
trap 'disconnect; exit 0' INT TERM HUP

while :; do
    if [ -n "$pid" ] && ! kill -0 "$pid" 2>/dev/null; then
        disconnect
    fi
    if curl --fail --silent --noproxy '*' --max-time 3 --output /dev/null "$origin/active"; then
        misses=0
        if [ -z "$pid" ]; then
            echo "This node is active: connecting"
            cloudflared tunnel --config config.yml --no-autoupdate --grace-period 5s run &
            pid=$!
        fi
    elif [ -n "$pid" ] && [ $((misses += 1)) -ge 3 ]; then
        echo "This node is not active: disconnecting"
        disconnect
    fi
    sleep "$every"
done
