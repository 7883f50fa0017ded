#!/bin/sh
# Usage: run_with_small_tmpfs.sh ARGUMENTS
#
# Runs $PROGRAM with a file system of 4 MB at ./disk, which only it and its children see.
mkdir disk
# shellcheck disable=SC2016 # The inner shell expands them.
exec unshare --map-root-user --mount \
    sh -c 'mount -t tmpfs -o size=4m small disk && exec "$PROGRAM" "$@"' sh "$@"
