import os
import time

from flask import Flask
from redis import Redis

app = Flask(__name__)
redis = Redis.from_url(os.environ["REDIS_URL"])

# Redis runs a script atomically, so the lease cannot expire between the check and the write.
set_if_owner = redis.register_script("""
    if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
    redis.call('SET', KEYS[2], ARGV[2])
    return 1
""")


def check_for_fraud() -> None:
    time.sleep(0.01)  # Simulates a call to another service.


@app.post("/purchase")
def purchase() -> tuple[str, int]:
    with redis.lock("lock", timeout=2, blocking_timeout=10, raise_on_release_error=False) as lock:
        stock = int(redis.get("stock") or 0)
        if stock < 1:
            return "sold out", 409
        check_for_fraud()
        if not set_if_owner(keys=["lock", "stock"], args=[lock.local.token, stock - 1]):
            return "the lease expired before the sale", 503
        return "sold", 200
