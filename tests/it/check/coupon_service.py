"""A service with logins and coupons for the tests of scenarios. Its argument names the way that it redeems."""

import json
import os
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from service import redis
from sql_service import connect_to_mysql, connect_to_postgres

CONFIRM = (
    "return redis.call('GET', 'hold') == ARGV[1] and redis.call('SET', 'owner', ARGV[1], 'NX')"
)
remembered = set()
connect = connect_to_mysql if "MYSQL_DATABASE" in os.environ else connect_to_postgres


def racy(query, user):
    if query("SELECT used FROM coupon") in ("t", "1"):
        return None
    query("UPDATE coupon SET used = true")
    query(f"INSERT INTO redemption (customer, code) VALUES ('{user}', '{uuid.uuid4().hex[:8]}')")
    return query(
        "SELECT lastval()" if connect is connect_to_postgres else "SELECT last_insert_id()"
    )


def locked(query, user, first_read=None):
    query("BEGIN")
    if first_read:
        query(first_read)
    query("SELECT 1 FROM coupon FOR UPDATE")
    redemption = racy(query, user)
    query("COMMIT")
    return redemption


def reads_before_locking(query, user):
    return locked(query, user, "SELECT views FROM coupon")


def empties_a_cart(query, user):
    """The deletion cascades. It fails unless the snapshot has restored the cart's lines."""
    if query(f"SELECT count(*) FROM line WHERE cart = '{user}'") != "2":
        return None
    query(f"DELETE FROM cart WHERE owner = '{user}'")
    return "emptied"


def limits_attempts(query, user):
    if redis("INCR", f"attempts:{user}") == "1":
        redis("EXPIRE", f"attempts:{user}", 7200)
    return "counted"


def hold_or_confirm(path, user):
    if path.endswith("hold"):
        return redis("SET", "hold", user, "NX", "EX", 600)
    return redis("EVAL", CONFIRM, 0, user)


def counts_views(query, user):
    query(f"UPDATE coupon SET views = {int(query('SELECT views FROM coupon')) + 1}")
    return "viewed"


def remembers(query, user):
    if remembered:
        query("SELECT 2")
        return None
    redemption = racy(query, user)
    remembered.add(user)
    return redemption


def enqueues(query, user):
    return redis("RPUSH", "jobs", user) and "queued"


def consume_jobs():
    while True:
        _, user = redis("BLPOP", "jobs", 0)
        time.sleep(0.02)
        with connect() as query:
            racy(query, user)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/login":
            session = uuid.uuid4().hex
            redis("SET", f"session:{session}", json.loads(body)["user"], "EX", 3600)
            return self.send_json(200, {"token": session[:8]}, f"session={session}; Path=/")
        session = self.headers.get("Cookie", "").removeprefix("session=")
        try:
            user = redis("GET", f"session:{session}")
            if not user or self.headers["X-Token"] != session[:8]:
                return self.send_json(401, {})
            if self.path.startswith("/seat/"):
                return self.send_json(200 if hold_or_confirm(self.path, user) else 409, {})
            with connect() as query:
                redemption = globals()[sys.argv[1]](query, user)
        except OSError:
            return self.send_json(500, {})
        return self.send_json(200 if redemption else 409, {"id": redemption})

    def send_json(self, status, value, cookie=None):
        body = json.dumps(value).encode()
        self.send_response(status)
        if cookie:
            self.send_header("Set-Cookie", cookie)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if sys.argv[1] == "setup":
    with connect() as setup_query:
        setup_query("""CREATE TABLE coupon (used boolean, views int);
        CREATE TABLE redemption (id serial PRIMARY KEY, customer text, code text, at timestamptz DEFAULT now())""")
elif sys.argv[1] == "worker":
    consume_jobs()
else:
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
