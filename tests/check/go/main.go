// Usage: service go-redis | pgx | mysql. Serves POST /flawed and POST /sound with that client.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"

	_ "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
)

type purchase func(context.Context) (sold bool, err error)

func (buy purchase) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	if sold, err := buy(request.Context()); err != nil {
		http.Error(response, err.Error(), http.StatusInternalServerError)
	} else if !sold {
		response.WriteHeader(http.StatusConflict)
	}
}

func newGoRedisRoutes() (flawed, sound purchase) {
	client := redis.NewClient(must(redis.ParseURL(os.Getenv("REDIS_URL"))))
	deduct := func(ctx context.Context, store redis.Cmdable, batch redis.Pipeliner) (bool, error) {
		if stock, err := store.Get(ctx, "stock").Int(); err != nil || stock < 1 {
			return false, err
		}
		batch.Decr(ctx, "stock")
		batch.Incr(ctx, "sales")
		_, err := batch.Exec(ctx)
		return true, err
	}
	flawed = func(ctx context.Context) (bool, error) {
		return deduct(ctx, client, client.Pipeline())
	}
	sound = func(ctx context.Context) (sold bool, err error) {
		for range 10 {
			err = client.Watch(ctx, func(tx *redis.Tx) (err error) {
				sold, err = deduct(ctx, tx, tx.TxPipeline())
				return err
			}, "stock")
			if !errors.Is(err, redis.TxFailedErr) {
				break
			}
		}
		return sold, err
	}
	return flawed, sound
}

func newPgxRoutes() (flawed, sound purchase) {
	pool := must(pgxpool.New(context.Background(), os.Getenv("DATABASE_URL")))
	const read = "SELECT stock FROM item WHERE id = $1"
	// The condition prevents a sale at zero stock, but not the write of a stale value.
	const write = "UPDATE item SET stock = $2 WHERE id = $1 AND stock > 0"
	flawed = func(ctx context.Context) (bool, error) {
		var stock int
		if err := pool.QueryRow(ctx, read, 1).Scan(&stock); err != nil || stock < 1 {
			return false, err
		}
		tag, err := pool.Exec(ctx, write, 1, stock-1)
		return tag.RowsAffected() == 1, err
	}
	sound = func(ctx context.Context) (bool, error) {
		var stock int
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			var batch pgx.Batch
			batch.Queue("SELECT pg_advisory_xact_lock($1)", 1)
			batch.Queue(read, 1).QueryRow(func(row pgx.Row) error { return row.Scan(&stock) })
			if err := tx.SendBatch(ctx, &batch).Close(); err != nil || stock < 1 {
				return err
			}
			_, err := tx.Exec(ctx, write, 1, stock-1)
			return err
		})
		return stock > 0, err
	}
	return flawed, sound
}

func newMysqlRoutes() (flawed, sound purchase) {
	source := fmt.Sprintf("root@tcp(127.0.0.1:%s)/%s", os.Getenv("MYSQL_PORT"), os.Getenv("MYSQL_DATABASE"))
	database := must(sql.Open("mysql", source))
	readThenWrite := func(read string) purchase {
		return func(ctx context.Context) (bool, error) {
			tx, err := database.BeginTx(ctx, nil)
			if err != nil {
				return false, err
			}
			defer tx.Rollback()
			var stock int
			if err := tx.QueryRow(read, 1).Scan(&stock); err != nil || stock < 1 {
				return false, err
			}
			if _, err := tx.Exec("UPDATE item SET stock = ? WHERE id = ?", stock-1, 1); err != nil {
				return false, err
			}
			return true, tx.Commit()
		}
	}
	const read = "SELECT stock FROM item WHERE id = ?"
	return readThenWrite(read), readThenWrite(read + " FOR UPDATE")
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	clients := map[string]func() (purchase, purchase){"go-redis": newGoRedisRoutes, "pgx": newPgxRoutes, "mysql": newMysqlRoutes}
	flawed, sound := clients[os.Args[1]]()
	http.Handle("POST /flawed", flawed)
	http.Handle("POST /sound", sound)
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
