-- The one Redis whose events each partition takes.
ALTER TABLE stocklock_cursors
    -- Grows with each new writer, and is 0 until there is one. An append must name it.
    ADD COLUMN writer_epoch bigint NOT NULL DEFAULT 0,
    -- The addresses and run ids under which that Redis has been seen, newest first.
    ADD COLUMN writer_names text[] NOT NULL DEFAULT '{}',
    -- 'active'; or during a take-over 'releasing', and 'released' once the ledger has all its events.
    ADD COLUMN writer_state text   NOT NULL DEFAULT 'active',
    -- {ms, seq} of the newest entry that is known to be confirmed. It is ahead of the cursor if an
    -- instance could not export that entry.
    ADD COLUMN confirmed    bigint[] NOT NULL DEFAULT '{0,0}',
    -- Rejects the appends of an older version, which knows no writer.
    ADD CONSTRAINT stocklock_upgraded CHECK (writer_epoch = 0 OR ARRAY[entry_ms, entry_seq] <= confirmed);

-- When `configure` last changed the shop. Of the two stores' configurations, the newer one counts.
ALTER TABLE stocklock_shops ADD COLUMN configured_ms bigint NOT NULL DEFAULT 0;
