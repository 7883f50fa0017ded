package shop;

import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RestController;

@RestController
class Fixed {
    private final JdbcTemplate jdbc;
    private final Sessions sessions;
    private final Orders orders;

    Fixed(JdbcTemplate jdbc, Sessions sessions, Orders orders) {
        this.jdbc = jdbc;
        this.sessions = sessions;
        this.orders = orders;
    }

    @PostMapping("/fixed/purchase")
    @Transactional
    public ResponseEntity<String> purchaseItem(@RequestHeader("X-Token") String token) {
        var buyer = sessions.getBuyer(token);
        // The row lock lasts until the commit. A locking read creates no snapshot, so hasOrder()
        // creates it under the lock, and sees every earlier order.
        int price = jdbc.queryForObject("SELECT price FROM item WHERE id = 1 FOR UPDATE", Integer.class);
        if (orders.hasOrder(buyer)) {
            return ResponseEntity.status(409).body("one per buyer");
        }
        if (!orders.createOrder(buyer, price)) {
            return ResponseEntity.status(409).body("sold out");
        }
        return ResponseEntity.accepted().body("pending");
    }
}
