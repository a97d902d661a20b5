#!/bin/sh
# Writes a minimal Debian with its own kernel to the tar file $1. Raspberry Pi OS is built on this release.
set -eu
release=bookworm

# shellcheck disable=SC2016 # apt fills in its own $(FIELD)
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)}
: "${mirror:?apt knows no Debian mirror; run apt-get update, or set DEBIAN_MIRROR}"

# The initramfs needs only to find the disk, and a small one saves time at every boot.
# shellcheck disable=SC2016 # mmdebstrap gives its hooks the root directory as $1
mmdebstrap --variant=essential --format=tar \
    --include=linux-image-amd64,systemd-sysv,udev,dbus,libstdc++6 \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/net/*' \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --essential-hook='echo MODULES=list > "$1/etc/initramfs-tools/conf.d/small"' \
    --essential-hook='printf "%s\n" virtio_pci virtio_blk ext4 > "$1/etc/initramfs-tools/modules"' \
    "$release" "$1.part" "$mirror"
mv "$1.part" "$1"
