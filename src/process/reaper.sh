#!/bin/sh
# Usage: reaper.sh DIRECTORY CLEANUP
#
# Cleans up once its parent has exited. Each line of input names the process
# group that now works in DIRECTORY, or is empty once there is none. The kernel closes the input
# however the parent ends.
trap '' HUP INT TERM
group=
while read -r line && [ "$line" != end ]; do group=$line; done
[ -z "$group" ] || kill -s KILL -- "-$group"
(cd "$1" && eval "$2")
# A dying process can still add a file.
for _ in 1 2 3 4 5; do
    rm -rf -- "$1" && break
    sleep 1
done
