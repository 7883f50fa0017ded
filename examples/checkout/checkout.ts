// A ticket shop's checkout, from cart to refund. See README.md.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { components } from "./api.d.ts";
import { connect, unwrap } from "./client.ts";

type Event = components["schemas"]["Event"];

const instances = process.argv.slice(2);
assert(instances.length > 0, "usage: npm start -- URL...");
const shop = connect(instances, process.env.TOKEN);
const buildKeyHeader = (key: string) => ({ "Idempotency-Key": key });

// SKUs that share a {tag} can share a cart, however many partitions the shop has.
const show = `{show-${randomUUID().slice(0, 8)}}`;
const seat = `${show}seat`;
const parking = `${show}parking`;

async function createItem(sku: string, stock: number) {
  await unwrap(shop.PUT("/stock/{sku}", { params: { path: { sku } }, body: { stock } }));
}

async function getCounts(sku: string) {
  const { remaining, held, sold } = await unwrap(shop.GET("/stock/{sku}", { params: { path: { sku } } }));
  return { remaining, held, sold };
}

/** Every event of the shop, oldest first. It polls for new events and never ends. */
async function* readFeed(after = ""): AsyncGenerator<Event> {
  for (;;) {
    const page = await unwrap(shop.GET("/orders", { params: { query: { after } } }));
    yield* page.events;
    // A real consumer stores this cursor in one transaction with its work.
    after = page.next ?? after;
    if (!page.more) await sleep(200);
  }
}

// The feed never ends, so a missing event would otherwise keep this example waiting.
setTimeout(() => assert.fail("the checkout timed out after 60 s"), 60_000).unref();

await createItem(seat, 10);
await createItem(parking, 1);

// A cart is all or none: with too few parking spaces, no seat is taken either.
const refused = await shop.POST("/deduct_stock", {
  params: { header: buildKeyHeader(randomUUID()) },
  body: { items: [{ sku: seat }, { sku: parking, quantity: 2 }], hold_seconds: 60 },
});
assert.equal(refused.error?.code, "sold_out");
assert.equal(refused.error.sku, parking);
assert.deepEqual(await getCounts(seat), { remaining: 10, held: 0, sold: 0 });
console.log(`cart      refused: too few of ${parking}`);

// Hold a cart while the customer pays. Store its key first, so that a retry survives a crash.
const cartKey = randomUUID();
const hold = await unwrap(
  shop.POST("/deduct_stock", {
    params: { header: buildKeyHeader(cartKey) },
    body: { items: [{ sku: seat, quantity: 4 }, { sku: parking }], buyer: "buyer-7", hold_seconds: 60 },
  }),
);
assert(hold.outcome === "held" && hold.expires_at);
assert.deepEqual(await getCounts(seat), { remaining: 6, held: 4, sold: 0 });
console.log(`hold      order ${hold.order_id}, until ${hold.expires_at}`);
const path = { order_id: hold.order_id };

// Extend before charging the card, so that the hold cannot expire in the middle of the payment.
const extended = await unwrap(
  shop.POST("/orders/{order_id}/extend", { params: { path }, body: { hold_seconds: 600 } }),
);
assert(extended.expires_at && Date.parse(extended.expires_at) > Date.parse(hold.expires_at));
console.log(`extend    until ${extended.expires_at}`);

// The card is charged. On a 409 whose order_status is "expired" or "cancelled", give the money back.
const paid = await unwrap(shop.POST("/orders/{order_id}/confirm", { params: { path } }));
assert.equal(paid.status, "sold");
console.log("pay       sold");

// The job that frees abandoned carts comes too late. Unlike cancel, release never touches a sale.
const late = await shop.POST("/orders/{order_id}/release", { params: { path } });
assert.equal(late.response.status, 409);
assert.equal(late.error?.order_status, "sold");
console.log("abandon   too late: the sale stands");

// Refund one seat of the four. The request arrives twice, and its key makes it count once.
const refund = {
  params: { path, header: buildKeyHeader(randomUUID()) },
  body: { items: [{ sku: seat, quantity: 1 }] },
};
await Promise.all([1, 2].map(() => unwrap(shop.POST("/orders/{order_id}/refund", refund))));
assert.deepEqual(await getCounts(seat), { remaining: 7, held: 0, sold: 3 });
assert.deepEqual(await getCounts(parking), { remaining: 0, held: 0, sold: 1 });
console.log("refund    1 seat of 4");

// Fulfilment reads every change from one feed. Every event of an order carries the order's key.
const kinds = new Set<Event["kind"]>(); // A retried extend can extend twice.
let tickets = 0;
for await (const event of readFeed()) {
  if (event.idempotency_key !== cartKey) continue;
  const seats = event.items?.find((line) => line.sku === seat)?.quantity ?? 0;
  if (event.kind === "sold" || event.kind === "confirmed") tickets += seats;
  if (event.kind === "refunded") tickets -= seats;
  console.log(`feed      ${event.kind}; valid tickets: ${String(tickets)}`);
  kinds.add(event.kind);
  if (event.kind === "refunded") break;
}
assert.deepEqual([...kinds], ["held", "extended", "confirmed", "refunded"]);
assert.equal(tickets, 3);
