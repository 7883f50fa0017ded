//! Receives release messages through pub/sub, on one connection for each Redis primary.
//!
//! A message only wakes a waiter sooner. If one is lost, the waiter still wakes by its timer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, ParsingError, PushInfo, PushKind, Value};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, watch};

use super::names::{build_channel_names, is_sharded};
use crate::store::{Redis, create_round_trip_counter};

const TIMEOUT: Duration = Duration::from_millis(500);

/// How many processes received a release message, and how many of them are not Redisson.
#[derive(Clone, Copy)]
pub struct Listeners {
    pub all: usize,
    pub stocklock: usize,
}

/// One lock's releases. Its subscription is kept for as long as this process uses the lock.
#[derive(Default)]
pub struct Releases(Mutex<Option<Arc<Subscription>>>);

pub struct PubSub {
    redis: Redis,
    /// By the server's address.
    subscribers: Mutex<HashMap<String, Arc<Subscriber>>>,
    round_trips: metrics::Counter,
}

#[derive(Default)]
struct Subscriber {
    connection: OnceCell<MultiplexedConnection>,
    inbox: Arc<Inbox>,
    /// Keeps a channel's unsubscribe from overtaking its next subscribe.
    send_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Inbox {
    /// The number of messages so far, by channel. Removing one wakes its waiter.
    counts: Mutex<HashMap<Vec<u8>, watch::Sender<u64>>>,
    closed: AtomicBool,
}

/// Counts the releases of one lock until it is dropped.
pub struct Subscription {
    count: watch::Receiver<u64>,
    channels: [String; 2],
    subscriber: Arc<Subscriber>,
    sharded: bool,
    runtime: Handle,
}

impl Releases {
    /// Completes at the first release after this call. If there is no subscription yet, it makes
    /// one and completes at once, since a release may have come before that.
    pub fn wait_for_next(&self, pubsub: &PubSub, name: &str) -> impl Future<Output = ()> {
        let subscription = self
            .get_live_subscription()
            .map(|live| (live.get_count(), live));
        async move {
            match subscription {
                Some((received, live)) => _ = live.wait_for_count(received + 1).await,
                None if self.ensure_subscribed(pubsub, name).await.is_some() => {}
                None => std::future::pending().await,
            }
        }
    }

    /// The number of release messages received, if this process is subscribed.
    pub fn get_count(&self) -> Option<u64> {
        self.get_live_subscription().map(|live| live.get_count())
    }

    pub async fn ensure_subscribed(
        &self,
        pubsub: &PubSub,
        name: &str,
    ) -> Option<Arc<Subscription>> {
        if self.get_live_subscription().is_none() {
            let subscription = pubsub.subscribe(name).await;
            *self.0.lock() = subscription.map(Arc::new);
        }
        self.get_live_subscription()
    }

    fn get_live_subscription(&self) -> Option<Arc<Subscription>> {
        let subscription = self.0.lock().clone();
        subscription.filter(|subscription| subscription.count.has_changed().is_ok())
    }
}

impl PubSub {
    pub fn new(redis: Redis) -> Self {
        Self {
            redis,
            subscribers: Mutex::default(),
            round_trips: create_round_trip_counter("redis"),
        }
    }

    /// Returns once Redis has confirmed, or `None` if it did not.
    async fn subscribe(&self, name: &str) -> Option<Subscription> {
        let client = self.redis.get_client(name).await.ok()?;
        let subscriber = {
            let mut subscribers = self.subscribers.lock();
            subscribers.retain(|_, subscriber| !subscriber.inbox.closed.load(Ordering::Relaxed));
            let address = client.get_connection_info().addr().to_string();
            Arc::clone(subscribers.entry(address).or_default())
        };
        let connecting = subscriber
            .connection
            .get_or_try_init(|| subscriber.connect(&client));
        let mut connection = connecting.await.ok()?.clone();

        let channels = build_channel_names(name);
        let sharded = is_sharded(&self.redis);
        let mut commands = redis::pipe();
        for channel in &channels {
            commands
                .cmd(if sharded { "SSUBSCRIBE" } else { "SUBSCRIBE" })
                .arg(channel);
        }
        let (sender, count) = watch::channel(0);
        let send_guard = subscriber.send_lock.lock().await;
        subscriber
            .inbox
            .counts
            .lock()
            .insert(channels[0].clone().into(), sender);
        drop(send_guard);
        let subscription = Subscription {
            count,
            channels,
            subscriber,
            sharded,
            runtime: Handle::current(),
        };

        self.round_trips.increment(1);
        let outcome = commands.exec_async(&mut connection).await;
        if outcome.as_ref().is_err_and(redis::RedisError::is_io_error) {
            subscription.subscriber.inbox.close();
        }
        outcome.ok().map(|()| subscription)
    }
}

impl Subscriber {
    async fn connect(&self, client: &redis::Client) -> redis::RedisResult<MultiplexedConnection> {
        let inbox = Arc::clone(&self.inbox);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT))
            .set_push_sender(move |push| {
                inbox.receive(&push);
                Ok::<(), ()>(())
            });
        client
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    async fn unsubscribe(&self, channels: &[String; 2], sharded: bool) {
        let _send_guard = self.send_lock.lock().await;
        let is_resubscribed = self
            .inbox
            .counts
            .lock()
            .contains_key(channels[0].as_bytes());
        let Some(mut connection) = self.connection.get().filter(|_| !is_resubscribed).cloned()
        else {
            return;
        };
        let mut commands = redis::pipe();
        for channel in channels {
            commands
                .cmd(if sharded {
                    "SUNSUBSCRIBE"
                } else {
                    "UNSUBSCRIBE"
                })
                .arg(channel);
        }
        // The redis crate does not count a `sunsubscribe` as a reply, so the PING gives it one.
        commands.cmd("PING");
        let expected = if sharded { 1 } else { commands.len() };
        let replies = connection
            .send_packed_commands(&commands, 0, expected)
            .await;
        if !matches!(replies.as_deref(), Ok([.., Value::SimpleString(_)])) {
            self.inbox.close();
        }
    }
}

impl Inbox {
    fn receive(&self, push: &PushInfo) {
        match (&push.kind, push.data.first()) {
            (PushKind::Message | PushKind::SMessage, Some(Value::BulkString(channel))) => {
                if let Some(count) = self.counts.lock().get(channel) {
                    count.send_modify(|count| *count += 1);
                }
            }
            // Redis sends this unsolicited when the channel's slot moves to another shard.
            (PushKind::SUnsubscribe, Some(Value::BulkString(channel))) => {
                self.counts.lock().remove(channel);
            }
            (PushKind::Disconnection, _) => self.close(),
            _ => {}
        }
    }

    fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.counts.lock().clear();
    }
}

impl Subscription {
    fn get_count(&self) -> u64 {
        *self.count.borrow()
    }

    /// Waits until `count` messages have been received in total. False if the subscription ends
    /// first.
    pub async fn wait_for_count(&self, count: u64) -> bool {
        let mut receiver = self.count.clone();
        receiver
            .wait_for(|received| *received >= count)
            .await
            .is_ok()
    }
}

impl FromRedisValue for Listeners {
    fn from_redis_value(reply: Value) -> Result<Self, ParsingError> {
        let (all, stocklock) = FromRedisValue::from_redis_value(reply)?;
        Ok(Self { all, stocklock })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let channels = std::mem::take(&mut self.channels);
        let mut counts = self.subscriber.inbox.counts.lock();
        let is_ours = |sender: &watch::Sender<u64>| sender.subscribe().same_channel(&self.count);
        if counts.get(channels[0].as_bytes()).is_some_and(is_ours) {
            counts.remove(channels[0].as_bytes());
        }
        let subscriber = Arc::clone(&self.subscriber);
        let sharded = self.sharded;
        self.runtime
            .spawn(async move { subscriber.unsubscribe(&channels, sharded).await });
    }
}
