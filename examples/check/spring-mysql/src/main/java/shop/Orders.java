package shop;

import java.util.UUID;
import org.redisson.api.RedissonClient;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;

@Component
class Orders {
    static final String QUEUE = "queue:orders";

    private final RedissonClient redisson;
    private final JdbcTemplate jdbc;

    Orders(RedissonClient redisson, JdbcTemplate jdbc) {
        this.redisson = redisson;
        this.jdbc = jdbc;
    }

    boolean hasOrder(String buyer) {
        return jdbc.queryForObject("SELECT count(*) FROM orders WHERE buyer = ?", Integer.class, buyer) > 0;
    }

    /** Takes one unit in the caller's transaction, and queues the order. Returns false if the stock is 0. */
    boolean createOrder(String buyer, int price) {
        if (jdbc.update("UPDATE item SET stock = stock - 1 WHERE id = 1 AND stock > 0") == 0) {
            return false;
        }
        var orderId = UUID.randomUUID().toString();
        jdbc.update("INSERT INTO orders (id, buyer, price) VALUES (?, ?, ?)", orderId, buyer, price);
        // The push precedes the commit, so a crash cannot leave an order without a job.
        redisson.getDeque(QUEUE).addFirst(orderId);
        return true;
    }

    /** Is idempotent. InnoDB blocks it until the INSERT commits. After a rollback it matches no row. */
    void confirmOrder(String orderId) {
        jdbc.update("UPDATE orders SET status = 'confirmed' WHERE id = ? AND status = 'pending'", orderId);
    }
}
