# shellcheck shell=bash
# Where scripts/setup puts programs, and a PATH that finds them. Sourced by the other scripts.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

if [ -n "${STOCKLOCK_TOOLS:-}" ]; then
    tools=$STOCKLOCK_TOOLS
    tools_bin=$STOCKLOCK_TOOLS/bin
elif [ "$(id -u)" = 0 ]; then
    # Root runs Postgres as nobody, who may not be able to enter the checkout.
    tools=/usr/local/lib/stocklock
    tools_bin=/usr/local/bin
else
    tools=$checkout/.tools
    tools_bin=$checkout/.tools/bin
fi
export checkout tools tools_bin
export PATH=$tools_bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
