#!/bin/sh
# Makes the installed release that holds this script the current one. Run it as root.
# A running service is restarted, and goes back to the release that it had if this one does not get ready.
set -eu
umask 022
name=magnetic-inspector
release=$(dirname "$(dirname "$(realpath "$0")")")
previous=$(readlink /opt/$name/current || true)
config=/etc/$name/robot.toml

[ -x "$release/bin/inspector" ] || { echo "error: $release is not an installed release; use install.sh" >&2; exit 1; }

# While an image is being prepared in a chroot, systemd is not running.
is_booted() { [ -d /run/systemd/system ]; }

# Chained, since set -e does not hold within a condition.
switch_release() {
    { ! $running || systemctl stop $name; } &&
        install -Dm 644 "$1/systemd/$name.sysusers" /etc/sysusers.d/$name.conf &&
        systemd-sysusers $name.conf &&
        install -Dm 644 -t /etc/udev/rules.d "$1/deploy/70-$name.rules" &&
        install -Dm 644 -t /etc/systemd/system "$1/systemd/$name.service" &&
        ln -sfn "$1" /opt/$name/current &&
        ln -sf /opt/$name/current/bin/inspector /usr/local/bin/inspector &&
        sync -f "$1" &&
        { ! is_booted || reload_units; } &&
        { ! $running || systemctl start $name; }
}

reload_units() {
    systemctl daemon-reload && udevadm control --reload &&
        udevadm trigger --subsystem-match=i2c-dev --subsystem-match=tty --property-match='DEVNAME=/dev/i2c-*' \
            --property-match=ID_BUS=usb
}

running=false
if is_booted; then
    case $(systemctl is-active $name) in active | activating | deactivating) running=true ;; esac
fi

# A connection that drops now must not leave the service stopped.
trap '' HUP INT TERM PIPE
if ! switch_release "$release"; then
    [ -z "$previous" ] || switch_release "$previous"
    echo "error: $release did not start, so the current release stays; see journalctl -u $name" >&2
    exit 1
fi

[ -e $config ] || install -Dm 644 "$release/deploy/robot.toml" $config
[ -n "$previous" ] || systemctl enable --quiet $name
echo "$release is the current release."
$running || echo "Check $config, then run: systemctl start $name"
