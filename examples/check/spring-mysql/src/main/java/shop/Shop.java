package shop;

import java.time.Duration;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;
import org.redisson.config.ConstantDelay;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;

@SpringBootApplication(proxyBeanMethods = false)
public class Shop {
    static void main(String[] args) {
        SpringApplication.run(Shop.class, args);
    }

    @Bean
    RedissonClient redisson(@Value("${REDIS_URL}") String url) {
        // The lease, the timeouts and the pool are below the defaults, which shortens a check.
        var config = new Config().setCodec(StringCodec.INSTANCE).setLockWatchdogTimeout(2000);
        var delay = new ConstantDelay(Duration.ofMillis(50));
        config.useSingleServer()
                .setAddress(url)
                .setTimeout(2000)
                .setRetryDelay(delay)
                .setReconnectionDelay(delay)
                .setConnectionMinimumIdleSize(1);
        return Redisson.create(config);
    }
}
