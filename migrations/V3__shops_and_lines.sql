-- Which shop the rows under each name belong to, and what it takes to rebuild its Redis.
CREATE TABLE stocklock_shops (
    shop             text COLLATE "C" PRIMARY KEY,
    -- Redis has both ids too. If either differs, nothing is copied or trimmed.
    shop_id          text     NOT NULL,
    ledger_id        text     NOT NULL,
    partitions       smallint NOT NULL,
    tags             boolean  NOT NULL,
    retention_ms     bigint   NOT NULL,
    refund_window_ms bigint,
    -- Unless 0: an operator has accepted that some events before this time are in neither store.
    gap_until_ms     bigint   NOT NULL
);

-- An event now has a row for each of its lines. Rows of format 1 keep these three null.
ALTER TABLE stocklock_events
    -- Counts from 0. The event stands at `position - line`.
    ADD COLUMN line   smallint,
    -- Whether its order was placed as a list of items.
    ADD COLUMN cart   boolean,
    -- JSON: an item's rules, or a refund's own key.
    ADD COLUMN detail text;

CREATE INDEX stocklock_extensions_by_order ON stocklock_events (order_id) WHERE kind = 'extended';
