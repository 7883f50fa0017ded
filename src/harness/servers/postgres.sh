#!/bin/sh
# Usage: postgres.sh PROGRAM_DIRECTORY PORT
set -e
[ -d data ] || "$1/initdb" --pgdata data --username postgres --auth trust --encoding UTF8 \
    --no-locale --no-sync

# A killed server's backends exit asynchronously, and no new server may start beside them.
# StopCondition then this, which takes the same locks and exits, fails.
for _ in 1 2 3 4 5 6 7 8 9 10; do
    [ -f data/postmaster.pid ] || break
    "$1/postgres" -D data -C data_checksums && break
    sleep 1
done

exec "$1/postgres" -D data -p "$2" -c listen_addresses=127.0.0.1 -c unix_socket_directories= \
    -c dynamic_shared_memory_type=mmap -c max_connections=400 -c shared_buffers=64MB
