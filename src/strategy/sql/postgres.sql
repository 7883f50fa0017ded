-- The tables of the SQL strategies. A shop never needs them, so they are no migration.
DO $$ BEGIN
IF to_regclass('stocklock_lab_orders') IS NULL THEN
    PERFORM pg_advisory_xact_lock(hashtext('stocklock_lab_orders'));
    ALTER TABLE stocklock_lab_stock ADD COLUMN IF NOT EXISTS version bigint NOT NULL DEFAULT 0;
    CREATE TABLE IF NOT EXISTS stocklock_lab_units (
        shelf     text COLLATE "C",
        sku       text COLLATE "C",
        unit      bigint,
        remaining bigint NOT NULL,
        PRIMARY KEY (shelf, sku, unit)
    );
    CREATE TABLE IF NOT EXISTS stocklock_lab_orders (
        shelf     text COLLATE "C",
        sku       text COLLATE "C",
        order_key text COLLATE "C",
        quantity  integer NOT NULL,
        PRIMARY KEY (shelf, sku, order_key)
    );
END IF;
END $$
