#!/usr/bin/env bash
# Take a bare Debian 12+ or Ubuntu 24.04+ server to a standby that waits to be paired. Run it again to upgrade.
# It closes every port but SSH's and turns SSH passwords off, so give it a server of its own.
#   install.sh [SOURCE]   a folder, a wheel or a git+ URL; by default this checkout
set -euo pipefail
umask 022
here=$(cd "$(dirname "$0")" && pwd)
venv=/opt/conway
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive

die() {
    echo "install.sh: $*" >&2
    exit 2
}

# Root must not follow a link that the user has put into its own home.
as_conway() { runuser -u conway -- env -C / -u CONWAY_HOME HOME=/home/conway "$@"; }

[ "$(id -u)" = 0 ] || die "run this as root."
[ -d /run/systemd/system ] || die "this needs systemd."
command -v apt-get >/dev/null || die "this needs Debian or Ubuntu."
admin_keys=$(getent passwd "${SUDO_USER:-root}" | cut -d: -f6)/.ssh/authorized_keys
# A key with options in front was given only some rights, and is not copied.
keys=$(grep -sE '^(ssh|ecdsa|sk)-' "$admin_keys") ||
    die "$admin_keys holds no key, so turning passwords off would lock you out. Run ssh-copy-id first."

echo "Installing packages"
apt=(apt-get -qq -o DPkg::Lock::Timeout=600)
"${apt[@]}" update
# Conway starts a private Redis after a takeover. Debian's own would listen on a port all the time.
dpkg -s redis-server &>/dev/null || systemctl --quiet mask redis-server.service
"${apt[@]}" install -y --no-install-recommends \
    bubblewrap ca-certificates curl git nftables openssh-server python3-venv redis-server tzdata >/dev/null
"$here/../install-litestream" /usr/local/bin
"$here/../install-conway" /usr/bin/python3 "$venv" "${1:-}"
ln -sf "$venv/bin/conway" /usr/local/bin/conway

echo "Setting up the user conway"
# With `*` no password matches, yet sshd does not count the account as locked.
id conway &>/dev/null || useradd --create-home --home-dir /home/conway --shell /bin/bash --password '*' conway
as_conway chmod 700 /home/conway
# shellcheck disable=SC2016
as_conway bash -ec '
    umask 077; mkdir -p ~/.ssh; file=~/.ssh/authorized_keys; touch "$file"
    while read -r key; do grep -qxF "$key" "$file" || printf "\n%s\n" "$key" >>"$file"; done' <<<"$keys"

sandbox() { as_conway bwrap --unshare-all --ro-bind / / --proc /proc true; }
if ! sandbox 2>/dev/null && grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns; then
    install -m 644 "$here/bwrap.apparmor" /etc/apparmor.d/conway-bwrap
    apparmor_parser --replace /etc/apparmor.d/conway-bwrap
fi
sandbox || die "bubblewrap does not work for the user conway. The kernel must allow it user namespaces."

echo "Closing every port but SSH's"
# sshd keeps the first value that it reads, so this file's name sorts before cloud-init's.
printf '%s no\n' PasswordAuthentication KbdInteractiveAuthentication >/etc/ssh/sshd_config.d/00-conway.conf
mkdir -p /run/sshd
sshd_settings=$(sshd -T)
grep -qx 'passwordauthentication no' <<<"$sshd_settings" ||
    die "/etc/ssh/sshd_config turns passwords on before it includes sshd_config.d. Turn them off there."
systemctl try-reload-or-restart ssh.service
ports=$(sed -n 's/^listenaddress .*:\([0-9]*\).*/\1/p' <<<"$sshd_settings" | sort -u | paste -sd,)
sed "s/^define ssh = .*/define ssh = { $ports }/" "$here/firewall.nft" >/etc/conway-firewall.nft
install -m 644 "$here/conway-firewall.service" /etc/systemd/system/
systemctl daemon-reload
systemctl --quiet enable conway-firewall.service
systemctl reload-or-restart conway-firewall.service

conway service install --standby --user conway
cat <<END

The standby waits to be paired. Its host key is
    $(ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub)
On the primary:
    conway standby init conway@THIS-SERVER
    conway standby sync
END
