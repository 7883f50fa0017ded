package shop;

import org.redisson.api.RedissonClient;
import org.redisson.client.RedisException;
import org.slf4j.LoggerFactory;
import org.springframework.boot.CommandLineRunner;
import org.springframework.context.annotation.Profile;
import org.springframework.dao.DataAccessException;
import org.springframework.stereotype.Component;

/** Confirms the queued orders, in a process of its own. */
@Component
@Profile("worker")
record Worker(RedissonClient redisson, Orders orders) implements CommandLineRunner {
    @Override
    public void run(String... args) throws InterruptedException {
        var queue = redisson.<String>getBlockingQueue(Orders.QUEUE);
        while (true) {
            try {
                // BRPOPLPUSH onto the same list keeps the job queued, so a failure or a crash does not lose it.
                var orderId = queue.takeLastAndOfferFirstTo(Orders.QUEUE);
                orders.confirmOrder(orderId);
                queue.remove(orderId);
            } catch (RedisException | DataAccessException exception) {
                LoggerFactory.getLogger(Worker.class).warn("The job failed; retrying in 100 ms", exception);
                Thread.sleep(100);
            }
        }
    }
}
