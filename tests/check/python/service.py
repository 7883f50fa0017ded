"""Usage: service.py redis-py | psycopg | pymysql. Serves POST /flawed and POST /sound with that client."""

import os
import sys
from collections.abc import Callable
from uuid import uuid4

import pymysql
from flask import Flask
from psycopg.rows import scalar_row
from psycopg_pool import ConnectionPool
from redis import Redis
from redis.client import Pipeline

# Each returns whether it sold.
type Routes = dict[str, Callable[[], bool]]


def create_redis_py_routes() -> Routes:
    redis = Redis(host=os.environ["REDIS_HOST"], port=int(os.environ["REDIS_PORT"]))

    def buy(order: str | None) -> bool:
        sold = False

        def try_deduct(pipe: Pipeline) -> None:
            nonlocal sold
            if order and pipe.sismember("orders", order):
                sold = True
                return
            sold = int(pipe.get("stock") or 0) > 0
            if sold:
                pipe.multi()
                pipe.decr("stock")
                if order:
                    pipe.sadd("orders", order)

        redis.transaction(try_deduct, "stock")
        return sold

    return {"flawed": lambda: buy(None), "sound": lambda: buy(uuid4().hex)}


def create_psycopg_routes() -> Routes:
    pool = ConnectionPool(os.environ["DATABASE_URL"], open=True)
    pool.wait()

    def buy(select: str) -> bool:
        with pool.connection() as connection, connection.cursor(row_factory=scalar_row) as cursor:
            stock = cursor.execute(select, [1]).fetchone()
            if stock:
                cursor.execute("UPDATE item SET stock = %s WHERE id = %s", [stock - 1, 1])
            return bool(stock)

    return {
        "flawed": lambda: buy("SELECT stock FROM item WHERE id = %s"),
        "sound": lambda: buy("SELECT stock FROM item WHERE id = %s FOR UPDATE"),
    }


def create_pymysql_routes() -> Routes:
    def buy(reads_early: bool) -> bool:
        options = {"port": int(os.environ["MYSQL_PORT"]), "database": os.environ["MYSQL_DATABASE"]}
        with (
            pymysql.connect(host="127.0.0.1", user="root", **options) as connection,
            connection.cursor() as cursor,
        ):
            if reads_early:
                cursor.execute("SELECT id FROM item")
            # Closing the connection releases this lock.
            cursor.execute("SELECT GET_LOCK('item', 60)")
            cursor.execute("SELECT stock FROM item")
            (stock,) = cursor.fetchone()
            if stock > 0:
                cursor.execute("UPDATE item SET stock = %s", [stock - 1])
                connection.commit()
            return stock > 0

    return {"flawed": lambda: buy(True), "sound": lambda: buy(False)}


clients = {
    "redis-py": create_redis_py_routes,
    "psycopg": create_psycopg_routes,
    "pymysql": create_pymysql_routes,
}
routes = clients[sys.argv[1]]()
app = Flask(__name__)


@app.post("/<any(flawed, sound):route>")
def purchase(route: str) -> tuple[str, int]:
    return "", 200 if routes[route]() else 409


app.run(port=int(os.environ["PORT"]))
