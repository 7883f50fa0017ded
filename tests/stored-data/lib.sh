# shellcheck shell=bash
# Shared by the scripts that write a fixture. They take the program and an empty database's URL.
# Redis's clock is set to the 2090s, so that the fixture's holds and keys never expire.
set -euo pipefail
binary=$(realpath "$1")
postgres=$2
fixture=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
# shellcheck disable=SC2046 # One word for each job.
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$work"' EXIT
cd "$work"
cc -shared -fPIC -o future.so -x c - <<'C'
#include <time.h>
struct clock { long seconds, microseconds; };
int gettimeofday(struct clock *now, void *zone) {
    struct timespec real;
    clock_gettime(CLOCK_REALTIME, &real);
    *now = (struct clock){real.tv_sec + 2000000000, real.tv_nsec / 1000};
    return 0;
}
C

run_program() { LD_PRELOAD=$work/future.so exec "$binary" "$@" --data-dir data; }

stop_instance() {
    if [ -n "${instance:-}" ]; then kill "$instance" && wait "$instance"; fi
    instance=
}

start_instance() {
    stop_instance
    rm -f out && mkfifo out
    run_program serve --listen 127.0.0.1:0 --log warn "$@" >out &
    instance=$!
    read -r _ _ url <out
}

# send_request METHOD PATH [BODY [KEY]]
send_request() { curl -gsS --fail-with-body -X "$1" "$url$2" -d "${3:-}" ${4:+-H "Idempotency-Key: $4"}; }

# place_order BODY [KEY]: prints the order's id.
place_order() { send_request POST /deduct_stock "$@" | tee -a orders | jq -r .order_id; }

# change_order ID ACTION [BODY [KEY]]
change_order() { send_request POST "/orders/$1/$2" "${@:3}" >/dev/null; }

save_ledger() {
    pg_dump --inserts --no-owner --no-privileges "$postgres" |
        grep -vE '^(--|SET |SELECT |\\|$)' >"$fixture/ledger.sql"
}

# save_responses PATH...: records the responses for these paths, and then for every order.
save_responses() {
    local path
    for path in "$@" $(jq -r '"/orders/" + .order_id' orders); do
        send_request GET "$path" | jq -c --arg path "$path" '{path: $path, response: .}'
    done >"$fixture/responses.jsonl"
}

save_redis() {
    stop_instance
    rm -rf "$fixture/appendonlydir" && cp -r data/appendonlydir "$fixture"
}
