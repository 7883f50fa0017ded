"""A service on Redis and SQL for the tests of `stocklock check`. Its argument names the way that it sells."""

import itertools
import os
import socket
import struct
import sys
import threading
import time
import uuid
from contextlib import contextmanager

from service import TAKE, redis, serve

# CONNECT_WITH_DB, PROTOCOL_41, TRANSACTIONS, SECURE_CONNECTION and PLUGIN_AUTH.
MYSQL_CAPABILITIES = 0x8 | 0x200 | 0x2000 | 0x8000 | 0x80000
TAKE_LEASE = """UPDATE item SET locked_until = clock_timestamp() + interval '{} seconds'
WHERE locked_until < clock_timestamp() RETURNING stock"""
TAKE_AND_ENQUEUE = """if tonumber(redis.call('GET', 'stock')) < 1 then return 0 end
redis.call('DECR', 'stock') redis.call('RPUSH', 'jobs', ARGV[1]) return 1"""


def send_message(stream, kind, body):
    stream.write(kind + struct.pack("!I", len(body) + 4) + body)
    stream.flush()


def read_result(stream):
    """The first value of the last row, once the server is ready or wants the rows of a COPY."""
    value = error = None
    while kind := stream.read(1):
        body = stream.read(struct.unpack("!I", stream.read(4))[0] - 4)
        if kind == b"D":
            value = body[6:].decode()
        elif kind == b"E":
            error = body
        elif kind in b"ZG":
            if error:
                raise ValueError(error)
            return value
    raise ConnectionError("Postgres closed the connection")


@contextmanager
def connect_to_postgres():
    address = (os.environ["PGHOST"], int(os.environ["PGPORT"]))
    with socket.create_connection(address) as connection, connection.makefile("rwb") as stream:
        send_message(stream, b"", struct.pack("!I", 3 << 16) + b"user\0shop\0database\0shop\0\0")
        read_result(stream)

        def query(sql, rows=None):
            send_message(stream, b"Q", sql.encode() + b"\0")
            result = read_result(stream)
            if rows is None:
                return result
            send_message(stream, b"d", rows.encode())
            send_message(stream, b"c", b"")
            return read_result(stream)

        yield query


def send_packet(stream, sequence, body):
    stream.write(struct.pack("<I", len(body) | sequence << 24) + body)
    stream.flush()


def read_packet(stream):
    body = stream.read(int.from_bytes(stream.read(4)[:3], "little"))
    if not body:
        raise ConnectionError("MySQL closed the connection")
    if body[0] == 0xFF:
        raise ValueError(body)
    return body


@contextmanager
def connect_to_mysql():
    address = (os.environ["MYSQL_HOST"], int(os.environ["MYSQL_PORT"]))
    with socket.create_connection(address) as connection, connection.makefile("rwb") as stream:
        read_packet(stream)
        login = f"root\0\0{os.environ['MYSQL_DATABASE']}\0caching_sha2_password\0".encode()
        send_packet(stream, 1, struct.pack("<IIB23x", MYSQL_CAPABILITIES, 1 << 24, 45) + login)
        # MariaDB asks for another method. The password is empty in that too.
        if read_packet(stream)[0] == 0xFE:
            send_packet(stream, 3, b"")
            read_packet(stream)

        def query(sql):
            """The value of a result with one column and one row."""
            send_packet(stream, 0, b"\x03" + sql.encode())
            first = read_packet(stream)
            if first[0] == 0:
                return None
            _column, _end, row, _end = [read_packet(stream) for _ in range(4)]
            return row[1:].decode()

        yield query


def conditional_update():
    with connect_to_postgres() as query:
        return (
            query("UPDATE item SET stock = stock - 1 WHERE stock > 0 RETURNING stock") is not None
        )


def copies_its_order():
    is_sold = conditional_update()
    with connect_to_postgres() as query:
        query("COPY orders (id) FROM STDIN", rows=f"{uuid.uuid4()}\n")
    return is_sold


def calls_racy_function():
    with connect_to_postgres() as query:
        return query("SELECT buy(false)") == "t"


def calls_locking_function():
    with connect_to_postgres() as query:
        return query("SELECT buy(true)") == "t"


def commits_in_one_request():
    with connect_to_postgres() as query:
        return query("BEGIN; SELECT buy(false); COMMIT") == "t"


def leases_a_row():
    with connect_to_postgres() as query:
        stock = int(query(TAKE_LEASE.format(os.environ["LEASE_SECONDS"])) or -1)
        if stock > 0:
            query(f"UPDATE item SET stock = {stock - 1}")
        if stock >= 0:
            query("UPDATE item SET locked_until = '-infinity'")
        return stock > 0


def upgrades_its_lock():
    with connect_to_postgres() as query:
        query("BEGIN")
        query("SELECT 1 FROM item FOR SHARE")
        stock = query("UPDATE item SET stock = stock - 1 WHERE stock > 0 RETURNING stock")
        query("COMMIT")
        return stock is not None


def serializable():
    with connect_to_postgres() as query:
        query("BEGIN ISOLATION LEVEL SERIALIZABLE")
        stock = int(query("SELECT stock FROM item"))
        if stock > 0:
            query(f"UPDATE item SET stock = {stock - 1}")
        query("COMMIT")
        return stock > 0


def writes_both_stores():
    return redis("EVAL", TAKE, 1, "stock") == "1" and conditional_update()


def enqueues():
    return redis("EVAL", TAKE_AND_ENQUEUE, 0, uuid.uuid4().hex) == "1"


def consume_jobs(is_racy):
    for count in itertools.count(1):
        redis("BLPOP", "jobs", 0)
        # The first jobs are no guide to how long a later one takes.
        time.sleep(0.6 if "stalls" in sys.argv and count % 7 == 0 else 0.05)
        with connect_to_postgres() as query:
            new_stock = int(query("SELECT stock FROM item")) - 1 if is_racy else "stock - 1"
            query(f"UPDATE item SET stock = {new_stock}")


if __name__ == "__main__":
    if sys.argv[1] == "enqueues":
        threading.Thread(target=consume_jobs, args=["racy" in sys.argv], daemon=True).start()
    serve(globals()[sys.argv[1]])
