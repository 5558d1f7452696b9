#!/bin/sh
# Run follow.sh from boot, as the user who runs this, under launchd or systemd.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
user=${SUDO_USER:-$(id -un)}
path=/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin
case $here$user in *[!A-Za-z0-9._/-]*)
    echo "service.sh: move $here to a path with only letters, digits and ._-" >&2
    exit 2
    ;;
esac

if [ "$(uname)" = Darwin ]; then
    plist=/Library/LaunchDaemons/conway.tunnel.plist
    sudo tee "$plist" >/dev/null <<EOF
<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0"><dict>
  <key>Label</key><string>conway.tunnel</string>
  <key>UserName</key><string>$user</string>
  <key>ProgramArguments</key><array><string>$here/follow.sh</string></array>
  <key>EnvironmentVariables</key><dict><key>PATH</key><string>$path</string></dict>
  <key>KeepAlive</key><true/>
  <key>StandardOutPath</key><string>$here/tunnel.log</string>
  <key>StandardErrorPath</key><string>$here/tunnel.log</string>
</dict></plist>
EOF
    sudo launchctl bootout system/conway.tunnel 2>/dev/null || true
    sudo launchctl bootstrap system "$plist"
else
    sudo tee /etc/systemd/system/conway-tunnel.service >/dev/null <<EOF
[Unit]
Description=Cloudflare Tunnel to Conway's public port, while this node is active
After=network-online.target
Wants=network-online.target

[Service]
User=$user
Environment=PATH=$path
ExecStart=$here/follow.sh
Restart=always
RestartSec=5
NoNewPrivileges=true

[Install]
WantedBy=multi-user.target
EOF
    sudo systemctl daemon-reload
    sudo systemctl enable conway-tunnel
    sudo systemctl restart conway-tunnel
fi
