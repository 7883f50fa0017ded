package shop;

import org.redisson.api.RedissonClient;
import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RestController;

@RestController
class Flawed {
    private final RedissonClient redisson;
    private final JdbcTemplate jdbc;
    private final Sessions sessions;
    private final Orders orders;

    Flawed(RedissonClient redisson, JdbcTemplate jdbc, Sessions sessions, Orders orders) {
        this.redisson = redisson;
        this.jdbc = jdbc;
        this.sessions = sessions;
        this.orders = orders;
    }

    @PostMapping("/flawed/purchase")
    @Transactional
    public ResponseEntity<String> purchaseItem(@RequestHeader("X-Token") String token) {
        var buyer = sessions.getBuyer(token);
        int price = jdbc.queryForObject("SELECT price FROM item WHERE id = 1", Integer.class);
        lockUntilTransactionEnds("lock:buyer:" + buyer);
        if (orders.hasOrder(buyer)) {
            return ResponseEntity.status(409).body("one per buyer");
        }
        if (!orders.createOrder(buyer, price)) {
            return ResponseEntity.status(409).body("sold out");
        }
        return ResponseEntity.accepted().body("pending");
    }

    private void lockUntilTransactionEnds(String key) {
        var lock = redisson.getLock(key);
        lock.lock();
        TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
            @Override
            public void afterCompletion(int status) {
                lock.unlock();
            }
        });
    }
}
