import os
import time

from flask import Flask
from redis import Redis

app = Flask(__name__)
redis = Redis.from_url(os.environ["REDIS_URL"])


def check_for_fraud() -> None:
    time.sleep(0.01)  # Simulates a call to another service.


@app.post("/purchase")
def purchase() -> tuple[str, int]:
    with redis.lock("lock", timeout=2, blocking_timeout=10, raise_on_release_error=False):
        stock = int(redis.get("stock") or 0)
        if stock < 1:
            return "sold out", 409
        check_for_fraud()
        redis.set("stock", stock - 1)
        return "sold", 200
