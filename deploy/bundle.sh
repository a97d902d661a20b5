#!/bin/sh
# bundle.sh DIRECTORY [MACHINE] writes into DIRECTORY all that install.sh needs on a robot with no network.
set -eu
output_directory=${1:?give the output directory}
machine=${2:-aarch64}
checkout=$(dirname "$(dirname "$(realpath "$0")")")
version=$(cat "$checkout/.python-version")
name=magnetic-inspector-$machine
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
wheels=$work/$name/wheels

pip() { "${PYTHON:-python$version}" -m pip --quiet "$@"; }

# pip takes each platform literally, so every glibc up to Debian 12's has to be named.
set -- --only-binary :all: --python-version "$version" --constraint "$checkout/constraints.txt" \
    --platform "manylinux2014_$machine"
for minor in $(seq 17 36); do
    set -- "$@" --platform "manylinux_2_${minor}_$machine"
done

pip wheel --no-deps --wheel-dir "$wheels" "$checkout"
pip download "$@" --dest "$wheels" "$wheels"/*.whl
# Verify that no package is missing. This computer's pip settings must not add a source.
PIP_CONFIG_FILE=/dev/null pip --isolated download "$@" --dest "$work/proof" \
    --no-index --find-links "$wheels" magnetic-inspector

cp -r "$checkout/deploy" "$checkout/systemd" "$checkout/docs" "$checkout/constraints.txt" \
    "$checkout/.python-version" "$work/$name"
mkdir -p "$output_directory"
tar -C "$work" -cf "$output_directory/$name.tar" "$name"
echo "$output_directory/$name.tar"
