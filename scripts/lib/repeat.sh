# shellcheck shell=bash
# Repeats runs of stocklock while another process keeps a core busy. Sourced after env.sh.

"${checkout:?}/scripts/setup"
(cd "$checkout" && cargo build --locked --quiet)
stocklock=$(cd "$checkout" && cd "${CARGO_TARGET_DIR:-target}" && pwd)/debug/stocklock
export stocklock
temp_directory=$(mktemp -d)

# Every child of a run inherits its TMPDIR. Prints only ids and names: the environment may hold secrets.
list_leaks() {
    ls -A "$temp_directory"
    ps axeww -o pid=,command= |
        awk -v directory="$temp_directory" 'index($0, "TMPDIR=" directory) { print "process", $1, $2 }'
}

clean_up() {
    local job leaks
    for job in $(jobs -p); do kill -- "-$job" 2>/dev/null || true; done
    wait 2>/dev/null
    for _ in $(seq 50); do
        leaks=$(list_leaks)
        [ -n "$leaks" ] || { rmdir "$temp_directory" && return; }
        sleep 0.1
    done
    printf 'Leaked files and processes, with TMPDIR=%s:\n%s\n' "$temp_directory" "$leaks" >&2
    exit 1
}
trap clean_up EXIT
trap 'exit 130' INT TERM

# Usage: repeat_command RUNS COMMAND ARGUMENT
repeat_command() {
    local distinct_outputs
    distinct_outputs=$(for _ in $(seq "$1"); do
        TMPDIR=$temp_directory "$2" "$3" | paste -s -d ' ' -
    done | sort | uniq -c)
    echo "$3: $distinct_outputs"
    [[ $distinct_outputs != *$'\n'* && $distinct_outputs != *failed* ]]
}

# Usage: repeat_each RUNS COMMAND ARGUMENT...
# Fails if COMMAND prints "failed", or does not always print the same for one ARGUMENT.
repeat_each() {
    local argument job_id job_ids=() status=0
    # Each job gets a process group, so that one signal also stops its children.
    set -m
    # The busy loop exits with this script, even after SIGKILL.
    while kill -0 $$ 2>/dev/null; do :; done &
    # The runs are mostly idle, so they run concurrently.
    for argument in "${@:3}"; do
        repeat_command "$1" "$2" "$argument" </dev/null &
        job_ids+=("$!")
    done
    set +m
    for job_id in "${job_ids[@]}"; do
        wait "$job_id" || status=1
    done
    return "$status"
}
