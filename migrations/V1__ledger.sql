-- One row for each event in a shop's streams.
CREATE TABLE stocklock_events (
    -- Where the event stood in Redis. As the key, it makes a second copy impossible.
    shop       text COLLATE "C" NOT NULL,
    partition  smallint    NOT NULL,
    entry_ms   bigint      NOT NULL,
    entry_seq  bigint      NOT NULL,
    position   integer     NOT NULL,

    at         timestamptz NOT NULL,
    kind       text        NOT NULL,
    sku        text COLLATE "C" NOT NULL,
    -- Units: ordered, stocked, or the signed change of an adjustment.
    quantity   bigint      NOT NULL,
    order_id   text COLLATE "C",
    buyer      text,
    idempotency_key text,
    expires_at timestamptz,

    PRIMARY KEY (shop, partition, entry_ms, entry_seq, position)
);

-- An order's id names the event that placed it, so only its later events need an index.
CREATE INDEX stocklock_events_by_order ON stocklock_events (order_id)
    WHERE kind IN ('confirmed', 'cancelled', 'refunded', 'expired');

-- The last stream entry copied, moved in the same transaction as the rows.
CREATE TABLE stocklock_cursors (
    shop      text COLLATE "C" NOT NULL,
    partition smallint NOT NULL,
    entry_ms  bigint   NOT NULL DEFAULT 0,
    entry_seq bigint   NOT NULL DEFAULT 0,

    PRIMARY KEY (shop, partition)
);
