#!/usr/bin/env bash
# Usage: apt.sh PACKAGE...
# Installs those of the Debian packages that are missing.
set -euo pipefail

[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed) -lt $# ]] || exit 0
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
[[ $EUID -eq 0 ]] || apt=(sudo "${apt[@]}")
"${apt[@]}" update >&2 || true # an unrelated source may be unreachable
"${apt[@]}" install --no-install-recommends "$@" >&2
