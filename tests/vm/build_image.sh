#!/bin/sh
# Makes $1/root from $1/base.tar, with this checkout installed in it, and $1/root.img from that.
# The guest is many times slower than the host, so the installer runs here, in a chroot with no network.
set -eu
cache=$1
root=$cache/root
here=$(dirname "$(realpath "$0")")

inside() { "$here/in_root.sh" "$root" "$@"; }

rm -rf "$root" "$cache/root.img" "$cache/data.img"
mkdir "$root"
tar -C "$root" -xf "$cache/base.tar"

# Debian's own Python is too old, so the guest gets one as the manual says.
version=$(cat "$here/../../.python-version")
micromamba create --quiet --yes --always-copy --channel conda-forge "python=$version" \
    --prefix "$root/opt/python$version" --relocate-prefix "/opt/python$version"
ln -s "/opt/python$version/bin/python$version" "$root/usr/local/bin"

bundle=$("$here/../../deploy/bundle.sh" "$cache" x86_64)
tar -C "$root/root" -xf "$bundle"

# An installation, a technician's edit, and then an upgrade.
inside /root/magnetic-inspector-x86_64/deploy/install.sh
cp "$here/guest/camera.toml" "$root/etc/magnetic-inspector/robot.toml"
inside /root/magnetic-inspector-x86_64/deploy/install.sh

cp -r "$here/guest" "$root/opt"
inside systemctl enable --quiet /opt/guest/agent.service
# These would wake when the clock is stepped.
inside systemctl mask --quiet timers.target
printf '%s\n' i2c-stub vivid > "$root/etc/modules-load.d/devices.conf"
cat > "$root/etc/modprobe.d/devices.conf" <<'END'
# A multiplexer and a magnetometer, on the only I2C adapter
options i2c-stub chip_addr=0x70,0x30
blacklist i2c_piix4
# Two webcams
options vivid n_devs=2 node_types=0x1,0x1 num_inputs=1,1 input_types=0,0
END
echo '/dev/vdb /var/lib/magnetic-inspector ext4 defaults' > "$root/etc/fstab"

mke2fs -q -t ext4 -d "$root" "$cache/root.img" 3G
mke2fs -q -t ext4 -m 0 "$cache/data.img" 16M
