import { createServer } from "node:http";
import { Redis } from "ioredis";

const redis = new Redis(String(process.env.REDIS_URL));

const DEDUCT = `
  if tonumber(redis.call('GET', KEYS[1]) or 0) < 1 then return 0 end
  redis.call('DECR', KEYS[1])
  return 1`;

async function purchase() {
  return (await redis.eval(DEDUCT, 1, "stock")) === 1;
}

createServer((request, response) => {
  if (request.method !== "POST" || request.url !== "/purchase") {
    response.writeHead(404).end();
    return;
  }
  purchase().then(
    (sold) => response.writeHead(sold ? 200 : 409).end(sold ? "sold" : "sold out"),
    (error) => response.writeHead(500).end(String(error)),
  );
}).listen(Number(process.env.PORT), "127.0.0.1");
