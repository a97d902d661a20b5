#!/bin/sh
# Installs or upgrades the service, from a checkout (online) or an unpacked bundle (offline). Run it as root.
# Each release gets its own directory, so the running one is untouched until the new one is complete.
set -eu
umask 022
source=$(dirname "$(dirname "$(realpath "$0")")")
home=/opt/magnetic-inspector
release=$home/$(date -u +%Y%m%dT%H%M%SZ)

[ "$(id -u)" = 0 ] || { echo "error: run this as root" >&2; exit 1; }

python_name=python$(cat "$source/.python-version")
python=$(PATH=/usr/local/bin:/usr/bin command -v "$python_name") ||
    { echo "error: no $python_name in /usr/local/bin or /usr/bin; see docs/reference/installing.md" >&2; exit 1; }
case $(realpath "$python") in /home/* | /root/*)
    echo "error: $python is in a home directory, which the service cannot see" >&2
    exit 1 ;;
esac

mkdir -p $home
exec 9< $home
flock --nonblock 9 || { echo "error: another installation is under way" >&2; exit 1; }
previous=$(readlink $home/current || true)

mkdir "$release"
trap '[ "$(readlink $home/current)" = "$release" ] || { rm -r "$release"; echo "Nothing was installed." >&2; }' EXIT
trap 'exit 1' HUP INT TERM

if [ -d "$source/wheels" ]; then
    set -- --no-index --find-links "$source/wheels" magnetic-inspector
else
    set -- "$source"
fi
"$(realpath "$python")" -m venv "$release"
"$release/bin/pip" install --constraint "$source/constraints.txt" "$@"
cp -r "$source/deploy" "$source/systemd" "$release"
cp "$release"/lib/python3*/site-packages/inspector/setup/robot.toml "$release/deploy"

# A wheel can hold instructions that this processor lacks, and a new version may refuse the configuration.
ORT_DISABLE_TELEMETRY=1 "$release/bin/python" -I - <<'PYTHON'
import sys
from pathlib import Path

import onnxruntime

import inspector.service.startup
from inspector.config.loader import load_config
from inspector_models.errors import InputError

config = Path("/etc/magnetic-inspector/robot.toml")
try:
    load_config(config if config.exists() else None)
except InputError as error:
    sys.exit(f"error: {error}")
PYTHON

"$release/deploy/activate.sh"

# The previous release is retained for a rollback.
for old in "$home"/*Z; do
    [ "$old" = "$release" ] || [ "$old" = "$previous" ] || rm -r "$old"
done
