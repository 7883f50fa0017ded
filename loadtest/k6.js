// Posts orders to ORDER_URL, and counts the responses by outcome.
import http from "k6/http";
import { Counter } from "k6/metrics";

const counterByStatus = new Map([
  [200, new Counter("orders_sold")],
  [409, new Counter("orders_sold_out")],
  [423, new Counter("orders_busy")],
]);
const failedCounter = new Counter("orders_failed");

http.setResponseCallback(http.expectedStatuses(...counterByStatus.keys()));

export const options = { thresholds: { orders_failed: ["count==0"] } };

export default function postOrder() {
  const { status } = http.post(__ENV.ORDER_URL);
  (counterByStatus.get(status) ?? failedCounter).add(1);
}
