package shop;

import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import org.redisson.api.RedissonClient;
import org.springframework.http.HttpStatus;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

@RestController
class Sessions {
    private final RedissonClient redisson;

    Sessions(RedissonClient redisson) {
        this.redisson = redisson;
    }

    /** Returns a session token. A real service would verify a password first. */
    @PostMapping("/login")
    Map<String, String> createSession(@RequestParam String buyer) {
        var token = UUID.randomUUID().toString();
        redisson.getBucket("session:" + token).set(buyer, Duration.ofHours(1));
        return Map.of("token", token);
    }

    String getBuyer(String token) {
        var buyer = redisson.<String>getBucket("session:" + token).get();
        if (buyer == null) {
            throw new ResponseStatusException(HttpStatus.UNAUTHORIZED, "X-Token is unknown or has expired");
        }
        return buyer;
    }
}
