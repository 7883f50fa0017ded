"""A service for the tests of `stocklock check`. Its argument names the way that it sells."""

import fcntl
import os
import socket
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TAKE = "if tonumber(redis.call('GET', KEYS[1])) < 1 then return 0 end redis.call('DECR', KEYS[1]) return 1"
UNLOCK = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end return 0"
WRITE_IF_OWNER = """if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[2], ARGV[2]) return 1"""
TAKE_IF_OLD = """if tonumber(redis.call('GET', KEYS[1]) or 0) > tonumber(ARGV[1]) then return 0 end
redis.call('SET', KEYS[1], ARGV[1] + ARGV[2]) return 1"""
HOLD_IF_AVAILABLE = """if #redis.call('KEYS', 'hold:*') >= tonumber(redis.call('GET', 'stock')) then return 0 end
redis.call('SET', KEYS[1], 1, 'PX', ARGV[1]) return 1"""
HOLD_UNTIL = """if tonumber(redis.call('GET', 'stock')) < 1 then return 0 end
redis.call('DECR', 'stock') return redis.call('ZADD', 'holds', redis.call('TIME')[1] + 2, ARGV[1])"""
HOLD_FROM = """redis.call('ZREMRANGEBYSCORE', 'holds', 0, ARGV[2])
if redis.call('ZCARD', 'holds') >= tonumber(redis.call('GET', 'stock')) then return 0 end
return redis.call('ZADD', 'holds', ARGV[2] + 1000, ARGV[1])"""
RETURN_HOLDS = """local count = redis.call('ZREMRANGEBYSCORE', 'holds', 0, redis.call('TIME')[1])
if count > 0 then redis.call('INCRBY', 'stock', count) end return count"""
TIMEOUT = float(os.environ.get("CLIENT_TIMEOUT", "60"))
LEASE_MS = int(os.environ.get("LEASE_MS", "1000"))
memory = {"stock": 2, "is_sold_out": False}


def read_reply(stream):
    line = stream.readline()
    if not line or line.startswith(b"-"):
        raise ConnectionError(line)
    if line.startswith(b"$"):
        return None if line.startswith(b"$-1") else stream.read(int(line[1:]) + 2)[:-2].decode()
    if line.startswith(b"*"):
        return [read_reply(stream) for _ in range(int(line[1:]))]
    return line[1:-2].decode()


def connect():
    address = (os.environ["REDIS_HOST"], int(os.environ["REDIS_PORT"]))
    return socket.create_connection(address, TIMEOUT).makefile("rwb")


def send(stream, *words):
    stream.write(f"*{len(words)}\r\n".encode())
    stream.write("".join(f"${len(str(word))}\r\n{word}\r\n" for word in words).encode())
    stream.flush()
    return read_reply(stream)


def redis(*words):
    with connect() as stream:
        return send(stream, *words)


def racy(work=0):
    stock = int(redis("GET", "stock"))
    time.sleep(work)
    return stock > 0 and redis("SET", "stock", stock - 1) == "OK"


def locked(sell, expiry=("PX", LEASE_MS)):
    owner = uuid.uuid4().hex
    while redis("SET", "lock", owner, "NX", *expiry) is None:
        time.sleep(0.01)
    try:
        return sell(owner)
    finally:
        redis("EVAL", UNLOCK, 1, "lock", owner)


def atomic():
    return redis("EVAL", TAKE, 1, "stock") == "1"


def counts_down():
    return int(redis("DECR", "stock")) >= 0


def tests_then_takes():
    return int(redis("GET", "stock")) > 0 and redis("DECR", "stock") is not None


def leased():
    return locked(lambda _: racy())


def raises_on_a_lost_lease(sell=lambda _: racy()):
    """As redis-py's and Redisson's locks do. The buyer gets a 500, whatever was written."""

    def sell_and_unlock(owner):
        is_sold = sell(owner)
        if redis("GET", "lock") != owner:
            raise ValueError("the lock is not ours")
        return is_sold

    return locked(sell_and_unlock)


def fenced_and_raises():
    return raises_on_a_lost_lease(write_if_owner)


def ends_by_its_clock():
    """The lock's end is in its value. Another key has an expiry, and is no lock."""
    redis("SET", f"seen:{uuid.uuid4().hex}", 1, "PX", 500)
    if redis("EVAL", TAKE_IF_OLD, 1, "lock", time.time(), LEASE_MS / 1000) == "0":
        return False
    is_sold = racy()
    redis("SET", "lock", 0)
    return is_sold


def overworked():
    return locked(lambda _: racy(LEASE_MS / 1000 + 0.2))


def write_if_owner(owner):
    stock = int(redis("GET", "stock"))
    return stock > 0 and redis("EVAL", WRITE_IF_OWNER, 2, "lock", "stock", owner, stock - 1) == "1"


def fenced():
    return locked(write_if_owner)


def watched(read_first=False):
    stock = int(redis("GET", "stock")) if read_first else None
    done = threading.Event()

    def renew():
        while not done.wait(LEASE_MS / 4000):
            redis("PEXPIRE", "lock", LEASE_MS)

    def sell(_):
        threading.Thread(target=renew).start()
        try:
            if read_first:
                return stock > 0 and redis("SET", "stock", stock - 1) == "OK"
            return racy()
        finally:
            done.set()

    return locked(sell)


def reads_before_locking():
    return watched(read_first=True)


def subscribed():
    """Listens for the release, and sends nothing while it waits."""
    with connect() as stream:
        send(stream, "SUBSCRIBE", "free")
        while redis("SET", "lock", 1, "NX", "PX", 60_000) is None:
            read_reply(stream)
    try:
        return racy()
    finally:
        redis("DEL", "lock")
        redis("PUBLISH", "free", 1)


def never_expires():
    return locked(lambda _: racy(), expiry=())


def forgets_to_unlock():
    if redis("SETNX", "lock", 1) == "0" or not racy():
        return False
    return redis("DEL", "lock") == "1"


def unlocks_early():
    stock = locked(lambda _: int(redis("GET", "stock")))
    return stock > 0 and redis("SET", "stock", stock - 1) == "OK"


def resends():
    try:
        return atomic()
    except ConnectionError:
        return atomic()


def fails_open():
    try:
        if redis("SET", "lock", 1, "NX", "PX", 5000) is None:
            return False
    except ConnectionError:
        pass
    is_sold = racy()
    redis("DEL", "lock")
    return is_sold


def overwrites_a_mark():
    """Whoever sees its own mark goes on. Only a schedule that interrupts both buyers breaks it."""
    mark = uuid.uuid4().hex
    if redis("GET", "mark") is not None:
        return False
    redis("SET", "mark", mark, "PX", 5000)
    if redis("GET", "mark") != mark:
        return False
    is_sold = racy()
    redis("DEL", "mark")
    return is_sold


def writes_after_answering():
    stock = int(redis("GET", "stock"))
    if stock > 0:
        threading.Timer(0.01, redis, ("SET", "stock", stock - 1)).start()
    return stock > 0


def loser_unlocks():
    try:
        return redis("SET", "lock", 1, "NX", "PX", 5000) is not None and racy()
    finally:
        redis("DEL", "lock")


def gives_up_and_sells():
    is_locked = any(
        redis("SET", "lock", 1, "NX", "PX", 5000) or time.sleep(0.01) for _ in range(10)
    )
    is_sold = racy()
    if is_locked:
        redis("DEL", "lock")
    return is_sold


def resends_under_an_endless_lock():
    return locked(lambda _: resends(), expiry=())


def racy_with_many_reads():
    stock = int(redis("GET", "stock"))
    for letter in range(35):
        redis("GET", f"setting:{chr(ord('a') + letter % 26)}{'x' * letter}")
    return stock > 0 and redis("SET", "stock", stock - 1, "KEEPTTL") == "OK"


def connects_elsewhere():
    with socket.create_connection(("127.0.0.1", int(os.environ["OTHER_PORT"]))):
        return atomic()


def waits_for_a_file_lock(flags=0):
    with open("lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | flags)
        except BlockingIOError:
            return False
        return racy()


def tries_a_file_lock():
    return waits_for_a_file_lock(fcntl.LOCK_NB)


def keeps_a_label():
    return atomic() and redis("SET", "label", "some-sold") == "OK"


def exits_on_error():
    try:
        return atomic()
    except ConnectionError:
        os._exit(7)


def holds_a_unit():
    """The hold is the order's own key. Nothing tests that it still exists when the stock is written."""
    hold = f"hold:{uuid.uuid4()}"
    if redis("EVAL", HOLD_IF_AVAILABLE, 1, hold, LEASE_MS) == "0":
        return False
    redis("DECR", "stock")
    return redis("DEL", hold) is not None


def holds_until_a_timer_returns_it():
    hold = uuid.uuid4().hex
    return redis("EVAL", HOLD_UNTIL, 0, hold) == "1" and redis("ZREM", "holds", hold) is not None


def holds_by_its_own_clock():
    """The script adds the hold's length to the time that it is given."""
    hold = uuid.uuid4().hex
    if redis("EVAL", HOLD_FROM, 0, hold, int(time.time() * 1000)) == "0":
        return False
    redis("DECR", "stock")
    return redis("ZREM", "holds", hold) is not None


def refuses_when_late():
    deadline = time.monotonic() + LEASE_MS / 1000
    return locked(lambda _: atomic() and time.monotonic() < deadline)


def keeps_a_sold_out_flag():
    if redis("GET", "sold-out") or not atomic():
        return not redis("SET", "sold-out", 1)
    try:
        return redis("INCR", "orders") is not None
    except ConnectionError:
        redis("INCR", "stock")
        raise


def in_memory():
    return memory["stock"] > 0


def writes_elsewhere():
    return int(redis("GET", "stock")) > 0


def remembers_selling_out():
    memory["is_sold_out"] = memory["is_sold_out"] or not atomic()
    return not memory["is_sold_out"]


def broken():
    redis("GET", "stock")
    raise ValueError("the payment service is down")


def repeat_command(*words):
    while True:
        try:
            redis(*words)
        except OSError:
            pass
        time.sleep(0.02)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if "needs-cart" in sys.argv and self.path != "/buy/2":
            return self.send_text(400, "no cart")
        try:
            is_sold = self.server.sell()
            refusal = 200 if "always-200" in sys.argv else 409
            status, body = (200, "thanks") if is_sold else (refusal, "sorry")
        except (OSError, ValueError) as error:
            status, body = 500, repr(error)
        print("answering", body)
        return self.send_text(status, body)

    def do_GET(self):
        self.send_text(200, str(memory["stock"]))

    def send_text(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def serve(sell):
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler)
    server.sell = sell
    server.serve_forever()


if __name__ == "__main__":
    for flag, words in {
        "chatters": ["INCR", "heartbeat"],
        "watches": ["GET", "stock"],
        "rewrites": ["INCRBY", "stock", 0],
        "rewrites-in-a-script": ["EVAL", "redis.call('INCRBY', 'stock', 0) return 0", 0],
        "returns-holds": ["EVAL", RETURN_HOLDS, 0],
    }.items():
        if flag in sys.argv:
            threading.Thread(target=repeat_command, args=words, daemon=True).start()
    serve(globals()[sys.argv[1]])
