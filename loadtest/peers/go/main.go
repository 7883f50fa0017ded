// The Go peers: the shared scripts through rueidis, rueidislock and redsync.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	redsyncrueidis "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"
)

const (
	lease       = 30 * time.Second
	waitTimeout = 5 * time.Second
)

var (
	options = rueidis.ClientOption{
		InitAddress:       []string{os.Getenv("PEER_REDIS")},
		ForceSingleClient: true,
		PipelineMultiplex: -1, // One connection gathers the largest pipelines.
		MaxFlushDelay:     time.Duration(getEnvInt("PEER_FLUSH_MICROS")) * time.Microsecond,
	}
	redis      = must(rueidis.NewClient(options))
	replicas   = getEnvInt("PEER_REPLICAS")
	retryDelay = time.Duration(getEnvInt("PEER_RETRY_MS")) * time.Millisecond
	deductSHA  = os.Getenv("PEER_DEDUCT_SHA")
	cartSHA    = os.Getenv("PEER_CART_SHA")
	writeSHA   = os.Getenv("PEER_WRITE_SHA")
	background = context.Background() // Unlike a request's, it costs rueidis no cancellation check.
)

type sale struct {
	Outcome   string `json:"outcome"`
	SKU       string `json:"sku"`
	Quantity  int64  `json:"quantity"`
	Remaining int64  `json:"remaining"`
	OrderID   string `json:"order_id,omitempty"`
}

type cart struct {
	Outcome string `json:"outcome"`
	Items   []struct {
		SKU       string `json:"sku"`
		Quantity  int64  `json:"quantity"`
		Remaining int64  `json:"remaining"`
	} `json:"items"`
	OrderID string `json:"order_id"`
}

// A seller fills in an order and returns the HTTP status.
type seller func(order *sale, key string) int

func main() {
	locker := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: options, KeyMajority: 1, KeyValidity: lease, NoLoopTracking: true,
		TryNextAfter: waitTimeout, // With one key there is no next key, so a shorter timeout only wastes an attempt.
	}))
	mutexes := redsync.New(newLockPools()...)

	http.HandleFunc("POST /deduct_stock", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "" {
			sellCart(w, r)
		} else {
			seller(sellItem).ServeHTTP(w, r)
		}
	})
	http.Handle("POST /deduct_stock/rueidislock", newLockingSeller(func(ctx context.Context, name string) (func(), error) {
		_, release, err := locker.WithContext(ctx, name)
		return release, err
	}))
	http.Handle("POST /deduct_stock/redsync", newLockingSeller(func(_ context.Context, name string) (func(), error) {
		// The attempt count bounds the wait, since cancelling an attempt in flight could leave the lock held.
		mutex := mutexes.NewMutex(name, redsync.WithExpiry(lease), redsync.WithTries(int(2*waitTimeout/retryDelay)),
			redsync.WithRetryDelayFunc(func(int) time.Duration { return rand.N(retryDelay) }))
		return func() { _, _ = mutex.Unlock() }, mutex.Lock()
	}))
	http.HandleFunc("PUT /stock/{sku}", func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Stock json.Number }
		panicOnError(json.NewDecoder(r.Body).Decode(&body))
		panicOnError(redis.Do(background, redis.B().Hset().Key("item:"+r.PathValue("sku")).FieldValue().
			FieldValue("remaining", body.Stock.String()).FieldValue("sold", "0").Build()).Error())
	})
	http.HandleFunc("GET /stock/{sku}", func(w http.ResponseWriter, r *http.Request) {
		item := redis.Do(background, redis.B().Hgetall().Key("item:"+r.PathValue("sku")).Build())
		writeResponse(w, http.StatusOK, must(item.AsIntMap()))
	})

	listener := must(net.Listen("tcp", "127.0.0.1:"+os.Getenv("PEER_PORT")))
	fmt.Println("peer is listening")
	log.Fatal(http.Serve(listener, nil))
}

// newLockPools connects to the servers in PEER_LOCK_REDIS, or else uses the one that has the stock.
func newLockPools() (pools []redsyncredis.Pool) {
	addPool := func(client rueidis.Client) {
		pools = append(pools, redsyncrueidis.NewPool(rueidiscompat.NewAdapter(client)))
	}
	for address := range strings.FieldsSeq(os.Getenv("PEER_LOCK_REDIS")) {
		serverOptions := options
		serverOptions.InitAddress = []string{address}
		addPool(must(rueidis.NewClient(serverOptions)))
	}
	if pools == nil {
		addPool(redis)
	}
	return pools
}

func sellItem(order *sale, key string) int {
	status, reply := runScript(redis.B().Evalsha().Sha1(deductSHA).Numkeys(3).
		Key("item:"+order.SKU, "record:"+order.SKU+":"+key, "orders").
		Arg(order.SKU, strconv.FormatInt(order.Quantity, 10)).Build())
	if status == http.StatusOK {
		order.Remaining = must(reply[1].AsInt64())
		order.OrderID = must(reply[2].ToString())
	}
	return status
}

func sellCart(w http.ResponseWriter, r *http.Request) {
	order := cart{Outcome: "sold"}
	panicOnError(json.NewDecoder(r.Body).Decode(&order))
	keys := redis.B().Evalsha().Sha1(cartSHA).Numkeys(int64(2+len(order.Items))).
		Key("cart:"+r.Header.Get("Idempotency-Key"), "orders")
	for _, line := range order.Items {
		keys = keys.Key("item:" + line.SKU)
	}
	script := keys.Arg()
	for _, line := range order.Items {
		script = script.Arg(line.SKU, strconv.FormatInt(line.Quantity, 10))
	}
	status, reply := runScript(script.Build())
	if status == http.StatusOK {
		for index, remaining := range must(reply[1].AsIntSlice()) {
			order.Items[index].Remaining = remaining
		}
		order.OrderID = must(reply[2].ToString())
	}
	writeResponse(w, status, &order)
}

// runScript returns a script's HTTP status and its whole reply, once the replicas have the sale.
func runScript(script rueidis.Completed) (int, []rueidis.RedisMessage) {
	var result rueidis.RedisResult
	if replicas == 0 {
		result = redis.Do(background, script)
	} else {
		// WAIT blocks, so rueidis sends both in one write on a pooled connection of their own.
		results := redis.DoMulti(background, script, redis.B().Wait().Numreplicas(replicas).Timeout(1000).Build())
		if must(results[1].AsInt64()) < replicas {
			return http.StatusGatewayTimeout, nil
		}
		result = results[0]
	}
	reply := must(result.ToArray())
	return int(must(reply[0].AsInt64())), reply
}

func newLockingSeller(acquire func(ctx context.Context, name string) (release func(), err error)) seller {
	return func(order *sale, _ string) int {
		// Not a deadline, since rueidislock would release a held lock when it passed.
		ctx, cancel := context.WithCancel(background)
		defer cancel()
		waitTimer := time.AfterFunc(waitTimeout, cancel)
		release, err := acquire(ctx, "lock:"+order.SKU)
		if err != nil {
			return http.StatusLocked
		}
		defer release()
		if !waitTimer.Stop() {
			return http.StatusLocked
		}
		item := "item:" + order.SKU
		stock := must(redis.Do(background, redis.B().Hget().Key(item).Field("remaining").Build()).AsInt64())
		if order.Remaining = stock - order.Quantity; order.Remaining < 0 {
			return http.StatusConflict
		}
		panicOnError(redis.Do(background, redis.B().Evalsha().Sha1(writeSHA).Numkeys(1).Key(item).
			Arg(strconv.FormatInt(order.Remaining, 10), strconv.FormatInt(order.Quantity, 10)).Build()).Error())
		return http.StatusOK
	}
}

func (sell seller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	order := sale{Outcome: "sold", SKU: query.Get("sku"), Quantity: must(strconv.ParseInt(query.Get("quantity"), 10, 64))}
	writeResponse(w, sell(&order, r.Header.Get("Idempotency-Key")), &order)
}

// writeResponse sends the body only with a 200.
func writeResponse(w http.ResponseWriter, status int, body any) {
	if status != http.StatusOK {
		body = struct {
			Status int `json:"status"`
		}{status}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has disconnected.
}

// getEnvInt returns 0 if the variable is not set.
func getEnvInt(name string) int64 {
	value, _ := strconv.ParseInt(os.Getenv(name), 10, 64)
	return value
}

// panicOnError drops the connection, which the driver counts as an unknown result.
func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}
