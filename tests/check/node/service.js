// Usage: node service.js ioredis | pg | mysql2. Serves POST /flawed and POST /sound with that client.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { createPool } from "mysql2/promise";
import { Pool } from "pg";

/** @typedef {Record<string, () => Promise<boolean>>} Routes Each returns whether it sold. */

const SET_AND_UNLOCK_IF_OWNER = `
  if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
  redis.call('SET', KEYS[2], ARGV[2])
  return redis.call('DEL', KEYS[1])`;

/** @returns {Routes} */
function createIoredisRoutes() {
  const redis = new Redis(String(process.env.REDIS_URL));
  return {
    // The lock is the only element of a list. It has no lease.
    async "/flawed"() {
      if (!(await redis.blpop("token", 10))) throw new Error("the lock is busy");
      try {
        const stock = Number(await redis.get("stock"));
        if (stock > 0) await redis.set("stock", stock - 1);
        return stock > 0;
      } finally {
        await redis.rpush("token", 1);
      }
    },
    async "/sound"() {
      const owner = randomUUID();
      for (let attempt = 1; !(await redis.set("lock", owner, "PX", 2000, "NX")); attempt++) {
        if (attempt === 500) throw new Error("the lock is busy");
        await sleep(20);
      }
      const stock = Number(await redis.get("stock"));
      const isWritten = await redis.eval(
        SET_AND_UNLOCK_IF_OWNER,
        2,
        "lock",
        "stock",
        owner,
        Math.max(stock - 1, 0),
      );
      // Not a refusal: this may be the reply to a second run of a script that sold.
      if (!isWritten) throw new Error("the lock is no longer held");
      return stock > 0;
    },
  };
}

/** @returns {Routes} */
function createPgRoutes() {
  // Without a listener, an idle connection that breaks ends the process.
  const pool = new Pool().on("error", (error) => process.stderr.write(`${error}\n`));
  return {
    async "/flawed"() {
      const { rows } = await pool.query("SELECT stock FROM item WHERE id = $1", [1]);
      if (rows[0].stock < 1) return false;
      await pool.query("UPDATE item SET stock = stock - 1 WHERE id = $1", [1]);
      return true;
    },
    async "/sound"() {
      const text = "UPDATE item SET stock = stock - 1 WHERE id = $1 AND stock > 0";
      return (await pool.query({ name: "deduct", text, values: [1] })).rowCount === 1;
    },
  };
}

/** @returns {Routes} */
function createMysql2Routes() {
  const pool = createPool(String(process.env.DATABASE_URL));
  /** @param {string} sql */
  const changesRow = async (sql) => {
    const [result] = await pool.execute(sql, [1]);
    return "affectedRows" in result && result.affectedRows === 1;
  };
  return {
    async "/flawed"() {
      const [rows] = await pool.execute("SELECT stock FROM item WHERE id = ? AND stock > 0", [1]);
      const hasStock = Array.isArray(rows) && rows.length > 0;
      return hasStock && changesRow("UPDATE item SET stock = stock - 1 WHERE id = ?");
    },
    "/sound": () => changesRow("UPDATE item SET stock = stock - 1 WHERE id = ? AND stock > 0"),
  };
}

/** @type {Record<string, () => Routes>} */
const clients = { ioredis: createIoredisRoutes, pg: createPgRoutes, mysql2: createMysql2Routes };
const routes = clients[process.argv[2]]();

createServer((request, response) => {
  const buy = request.method === "POST" && routes[String(request.url)];
  if (!buy) {
    response.writeHead(404).end();
    return;
  }
  buy().then(
    (sold) => response.writeHead(sold ? 200 : 409).end(),
    (error) => response.writeHead(500).end(String(error)),
  );
}).listen(Number(process.env.PORT), "127.0.0.1");
