#!/bin/sh
# Usage: mysql.sh PROGRAM PORT [SERVER OPTION...]
set -e
program=$1
port=$2
shift 2
options=$*
set -- --no-defaults --datadir="$PWD/data" --tmpdir="$PWD" --user="$(id -un)" \
    --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=0 --innodb-use-native-aio=0

if "$program" --version | grep -q MariaDB; then
    base=$(dirname "$(dirname "$(readlink -f "$program")")")
    set -- "$@" --basedir="$base" --innodb-log-file-size=16M
    "$base/bin/mariadb-install-db" "$@" --auth-root-authentication-method=normal --skip-test-db >install.log 2>&1 ||
        { cat install.log >&2 && exit 1; }
    set -- "$@" --skip-ssl
else
    set -- "$@" --innodb-redo-log-capacity=16M --skip-log-bin
    "$program" "$@" --initialize-insecure
    # With no version of TLS, clients use none.
    set -- "$@" --tls-version= --mysqlx=0
fi

echo 'CREATE DATABASE IF NOT EXISTS lab;' >init.sql
# shellcheck disable=SC2086 # Each option is one word.
exec "$program" "$@" $options --init-file="$PWD/init.sql" --bind-address=127.0.0.1 --port="$port" --socket=socket --pid-file=pid \
    --max-connections=400 --character-set-server=utf8mb4
