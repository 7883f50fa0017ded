package shop;

import org.redisson.api.RedissonClient;
import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

@RestController
class Flawed {
    private final RedissonClient redisson;
    private final JdbcClient jdbc;

    Flawed(RedissonClient redisson, JdbcClient jdbc) {
        this.redisson = redisson;
        this.jdbc = jdbc;
    }

    @PostMapping("/flawed/purchase")
    @Transactional
    public ResponseEntity<String> purchase(@RequestParam long buyer) {
        var lock = redisson.getLock("lock:item:1");
        lock.lock();
        try {
            int stock = jdbc.sql("SELECT stock FROM item WHERE id = 1").query(Integer.class).single();
            if (stock < 1) {
                return ResponseEntity.status(409).body("sold out");
            }
            jdbc.sql("UPDATE item SET stock = ? WHERE id = 1").param(stock - 1).update();
            jdbc.sql("INSERT INTO orders (buyer) VALUES (?)").param(buyer).update();
            return ResponseEntity.ok("sold");
        } finally {
            lock.unlock();
        }
    }
}
