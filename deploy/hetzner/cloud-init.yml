#cloud-config
# Give this as the user data of a new Debian 12+ or Ubuntu 24.04+ server, along with your SSH key.
# First fill in the two values below. User data can be read from inside the server, so put no secret here.
write_files:
  - path: /etc/conway-source
    content: |
      # Where your copy of Conway can be cloned without a login
      repository=""
      # `git rev-parse HEAD` on the primary. The id is also the checksum of what is cloned.
      commit=""
  - path: /usr/local/sbin/conway-first-boot
    permissions: "0755"
    content: |
      #!/usr/bin/env bash
      set -euo pipefail
      # shellcheck source=/dev/null
      . /etc/conway-source
      if [ -z "${repository:-}" ] || [[ ! ${commit:-} =~ ^[0-9a-f]{40,64}$ ]]; then
          echo "Fill in the repository and the full commit id in /etc/conway-source, then run $0" >&2
          exit 2
      fi
      git init --quiet /usr/local/src/conway
      cd /usr/local/src/conway
      git -c transfer.fsckObjects=true fetch --quiet -- "$repository" "$commit"
      git checkout --quiet --detach "$commit"
      exec deploy/hetzner/install.sh
ssh_pwauth: false
package_update: true
packages:
  - ca-certificates
  - git
runcmd:
  - [/usr/local/sbin/conway-first-boot]
