#!/usr/bin/env bash
# Install Conway on a Mac, and start it at every boot with nobody logged in. Run it again to upgrade.
# Run it as the user whom Conway is to work as; it asks for sudo once.
#   install.sh [SOURCE]   a folder, a wheel or a git+ URL; by default this checkout
set -euo pipefail
deploy=$(cd "$(dirname "$0")/.." && pwd)
venv=$HOME/.local/share/conway
bin=$HOME/.local/bin

die() {
    echo "install.sh: $*" >&2
    exit 2
}

[ "$(uname -s)" = Darwin ] || die "this is for macOS. On Linux, run conway service install."
[ "$(id -u)" != 0 ] || die "run this as yourself, without sudo."
case :$PATH: in *:$bin:*) on_path=yes ;; *) on_path= ;; esac
# Over ssh, Homebrew is often not on the PATH. The service keeps the PATH that is set here.
export PATH=$bin:$PATH:/opt/homebrew/bin:/usr/local/bin
command -v brew >/dev/null || die "install Homebrew first: https://brew.sh"

for package in python@3.13 redis; do
    brew list "$package" &>/dev/null || brew install "$package"
done
"$deploy/install-litestream" "$bin"
"$deploy/install-conway" "$(brew --prefix python@3.13)/bin/python3.13" "$venv" "${1:-}"
ln -sf "$venv/bin/conway" "$bin/conway"
conway service install

[ -n "$on_path" ] || echo "Put conway on your PATH:  echo 'export PATH=\$HOME/.local/bin:\$PATH' >> ~/.zprofile"
echo "Next: conway init"
