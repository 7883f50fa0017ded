package shop;

import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

@RestController
class Fixed {
    private final JdbcClient jdbc;

    Fixed(JdbcClient jdbc) {
        this.jdbc = jdbc;
    }

    @PostMapping("/fixed/purchase")
    @Transactional
    public ResponseEntity<String> purchase(@RequestParam long buyer) {
        // Postgres locks the row until the commit. A second buyer waits, then tests the new stock.
        if (jdbc.sql("UPDATE item SET stock = stock - 1 WHERE id = 1 AND stock > 0").update() == 0) {
            return ResponseEntity.status(409).body("sold out");
        }
        jdbc.sql("INSERT INTO orders (buyer) VALUES (?)").param(buyer).update();
        return ResponseEntity.ok("sold");
    }
}
