package peer;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisFuture;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.async.RedisAsyncCommands;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.*;

/** The Spring Boot peers: the shared scripts through Lettuce, and Redisson's lock. */
@SpringBootApplication(proxyBeanMethods = false)
@RestController
public class Peer {
  private static final String REDIS = "redis://" + System.getenv("PEER_REDIS");
  private static final String DEDUCT_SHA = System.getenv("PEER_DEDUCT_SHA");
  private static final String CART_SHA = System.getenv("PEER_CART_SHA");
  private static final String WRITE_SHA = System.getenv("PEER_WRITE_SHA");
  private static final int REPLICAS = Integer.parseInt(System.getenv("PEER_REPLICAS"));
  private static final int POOL_SIZE = 128;

  private final RedissonClient redisson;
  private final RedisAsyncCommands<String, String> shared;
  /** For WAIT, which would block every other request on the shared connection. */
  private final BlockingQueue<StatefulRedisConnection<String, String>> idle = new LinkedBlockingQueue<>();

  record Sale(String outcome, String sku, long quantity, long remaining, String order_id) {}

  record Line(String sku, long quantity) {}

  record Cart(List<Line> items) {}

  record SoldLine(String sku, long quantity, long remaining) {}

  record CartSale(String outcome, List<SoldLine> items, String order_id) {}

  static void main(String[] arguments) {
    SpringApplication.run(Peer.class, arguments);
    IO.println("peer is listening");
  }

  Peer() {
    Config config = new Config().setNettyThreads(Runtime.getRuntime().availableProcessors());
    config.useSingleServer().setAddress(REDIS);
    redisson = Redisson.create(config);
    RedisClient lettuce = RedisClient.create(REDIS);
    shared = lettuce.connect().async();
    while (REPLICAS > 0 && idle.size() < POOL_SIZE) {
      StatefulRedisConnection<String, String> connection = lettuce.connect();
      connection.setAutoFlushCommands(false);
      idle.add(connection);
    }
  }

  @PostMapping(path = "/deduct_stock", params = "sku")
  ResponseEntity<Object> sellItem(@RequestParam String sku, @RequestParam long quantity,
      @RequestHeader("Idempotency-Key") String key) throws Exception {
    String[] keys = {"item:" + sku, "record:" + sku + ":" + key, "orders"};
    List<Object> reply = runScript(DEDUCT_SHA, keys, sku, Long.toString(quantity));
    if (getStatus(reply) != 200) return buildResponse(getStatus(reply), null);
    return buildResponse(200, new Sale("sold", sku, quantity, (Long) reply.get(1), (String) reply.get(2)));
  }

  @PostMapping(path = "/deduct_stock", params = "!sku")
  ResponseEntity<Object> sellCart(@RequestBody Cart cart, @RequestHeader("Idempotency-Key") String key) throws Exception {
    List<Line> lines = cart.items();
    String[] keys = new String[2 + lines.size()];
    String[] arguments = new String[2 * lines.size()];
    keys[0] = "cart:" + key;
    keys[1] = "orders";
    for (int i = 0; i < lines.size(); i++) {
      keys[2 + i] = "item:" + lines.get(i).sku();
      arguments[2 * i] = lines.get(i).sku();
      arguments[2 * i + 1] = Long.toString(lines.get(i).quantity());
    }
    List<Object> reply = runScript(CART_SHA, keys, arguments);
    if (getStatus(reply) != 200) return buildResponse(getStatus(reply), null);
    List<?> remaining = (List<?>) reply.get(1);
    List<SoldLine> sold = new ArrayList<>(lines.size());
    for (int i = 0; i < lines.size(); i++) {
      sold.add(new SoldLine(lines.get(i).sku(), lines.get(i).quantity(), (Long) remaining.get(i)));
    }
    return buildResponse(200, new CartSale("sold", sold, (String) reply.get(2)));
  }

  /** A script's reply, once the replicas have the sale. */
  private List<Object> runScript(String sha, String[] keys, String... arguments) throws Exception {
    StatefulRedisConnection<String, String> connection = REPLICAS > 0 ? idle.take() : null;
    RedisFuture<List<Object>> script = (connection == null ? shared : connection.async())
        .evalsha(sha, ScriptOutputType.MULTI, keys, arguments);
    if (connection != null) {
      try {
        RedisFuture<Long> ackCount = connection.async().waitForReplication(REPLICAS, 1000);
        connection.flushCommands();
        if (ackCount.get() < REPLICAS) return List.of(504L);
      } finally {
        idle.add(connection);
      }
    }
    return script.get();
  }

  private static int getStatus(List<Object> reply) {
    return ((Long) reply.getFirst()).intValue();
  }

  @PostMapping("/deduct_stock/redisson")
  ResponseEntity<Object> sellWithLock(@RequestParam String sku, @RequestParam long quantity) throws Exception {
    RLock lock = redisson.getLock("lock:" + sku);
    if (!lock.tryLock(5, SECONDS)) return buildResponse(423, null);
    try {
      String[] item = {"item:" + sku};
      long remaining = Long.parseLong(shared.hget(item[0], "remaining").get()) - quantity;
      if (remaining < 0) return buildResponse(409, null);
      shared.evalsha(WRITE_SHA, ScriptOutputType.INTEGER, item, Long.toString(remaining), Long.toString(quantity)).get();
      return buildResponse(200, new Sale("sold", sku, quantity, remaining, null));
    } finally {
      lock.unlock();
    }
  }

  @PutMapping("/stock/{sku}")
  void putStock(@PathVariable String sku, @RequestBody Map<String, Long> body) throws Exception {
    shared.hset("item:" + sku, Map.of("remaining", body.get("stock").toString(), "sold", "0")).get();
  }

  @GetMapping("/stock/{sku}")
  Map<String, Long> getStock(@PathVariable String sku) throws Exception {
    Map<String, String> item = shared.hgetall("item:" + sku).get();
    return Map.of("remaining", Long.valueOf(item.get("remaining")), "sold", Long.valueOf(item.get("sold")));
  }

  /** An explicit content type skips Spring's content negotiation. */
  private static ResponseEntity<Object> buildResponse(int status, Object sale) {
    return ResponseEntity.status(status).contentType(MediaType.APPLICATION_JSON)
        .body(status == 200 ? sale : Map.of("status", status));
  }
}
