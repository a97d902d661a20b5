#!/bin/sh
# Removes the service. Its configuration, its jobs and the user who owns them stay. Run it as root.
set -eu
name=magnetic-inspector
unit=/etc/systemd/system/$name.service

if [ -e $unit ]; then
    # First, since switching the coils off needs the program.
    [ ! -d /run/systemd/system ] || systemctl stop $name
    systemctl disable --quiet $name
fi
rm -rf $unit /etc/udev/rules.d/70-$name.rules /etc/sysusers.d/$name.conf /usr/local/bin/inspector /opt/$name
[ ! -d /run/systemd/system ] || systemctl daemon-reload
echo "Removed. /etc/$name and /var/lib/$name are kept."
