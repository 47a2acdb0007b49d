#!/usr/bin/env bash
# Usage: apt.sh PACKAGE...
# Installs those of the Debian packages that are missing.
set -euo pipefail

# Steps that run at once take turns at apt.
exec 9<"$0" && flock 9
[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed) -lt $# ]] || exit 0
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
[[ $EUID -eq 0 ]] || apt=(sudo "${apt[@]}")
"${apt[@]}" update >&2 || true # an unrelated source may be unreachable
"${apt[@]}" install --no-install-recommends "$@" >&2
