#!/bin/sh
# in_root.sh DIRECTORY COMMAND... runs it in that root filesystem, with no network and none of the host's settings.
root=$1
shift
exec env -i PATH=/usr/sbin:/usr/bin unshare --net --pid --fork --mount-proc --root="$root" "$@"
