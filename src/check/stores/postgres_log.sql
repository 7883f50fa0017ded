-- A log of changed rows, so that comparing and restoring cost in proportion to what changed.
-- The functions fix the settings that affect a row's text.
CREATE SCHEMA IF NOT EXISTS stocklock;
CREATE UNLOGGED TABLE IF NOT EXISTS stocklock.log (
    relation regclass, sign int, content text, fields jsonb, is_kept boolean NOT NULL DEFAULT false
);
CREATE OR REPLACE VIEW stocklock.changes AS
SELECT relation, sum(sign) AS count, content, min(fields::text) AS fields
FROM stocklock.log WHERE NOT is_kept GROUP BY relation, content HAVING sum(sign) <> 0;

CREATE OR REPLACE FUNCTION stocklock.log_change() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET timezone = 'UTC' SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 1 AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        EXECUTE format('INSERT INTO stocklock.log SELECT $1, -1, (t.*)::text, to_jsonb(t.*) FROM ONLY %s AS t',
            TG_RELID::regclass) USING TG_RELID;
    END IF;
    IF TG_OP IN ('UPDATE', 'DELETE') THEN
        INSERT INTO stocklock.log VALUES (TG_RELID, -1, OLD::text, to_jsonb(OLD));
    END IF;
    IF TG_OP IN ('UPDATE', 'INSERT') THEN
        INSERT INTO stocklock.log VALUES (TG_RELID, 1, NEW::text, to_jsonb(NEW));
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION stocklock.add_triggers() RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    relation regclass;
    count int = 0;
BEGIN
    FOR relation IN
        SELECT class.oid FROM pg_class AS class JOIN pg_namespace AS namespace ON namespace.oid = relnamespace
        WHERE relkind = 'r' AND nspname NOT LIKE 'pg\_%' AND nspname NOT IN ('information_schema', 'stocklock')
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = class.oid AND tgname = 'stocklock_rows')
    LOOP
        EXECUTE format('CREATE TRIGGER stocklock_rows AFTER INSERT OR UPDATE OR DELETE ON %s
            FOR EACH ROW EXECUTE FUNCTION stocklock.log_change()', relation);
        EXECUTE format('CREATE TRIGGER stocklock_truncate BEFORE TRUNCATE ON %s
            EXECUTE FUNCTION stocklock.log_change()', relation);
        count = count + 1;
    END LOOP;
    RETURN count;
END $$;

-- As a replica, it fires no trigger and checks no foreign key.
CREATE OR REPLACE FUNCTION stocklock.undo_changes() RETURNS void LANGUAGE plpgsql
SET session_replication_role = replica
SET timezone = 'UTC' SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 1 AS $$
DECLARE
    change record;
    names text;
BEGIN
    FOR change IN SELECT * FROM stocklock.changes ORDER BY count DESC LOOP
        IF change.count > 0 THEN
            SELECT string_agg(format('t.%1$I = ($1::%2$s).%1$I', attname, change.relation), ' AND ') INTO names
            FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
            WHERE indrelid = change.relation AND indisprimary;
            EXECUTE format('DELETE FROM ONLY %1$s WHERE ctid = ANY (ARRAY(SELECT ctid FROM ONLY %1$s AS t WHERE %2$s LIMIT $2))',
                change.relation, coalesce(names, '(t.*)::text = $1')) USING change.content, change.count;
        ELSE
            SELECT string_agg(quote_ident(attname), ', ') INTO names FROM pg_attribute
            WHERE attrelid = change.relation AND attnum > 0 AND NOT attisdropped AND attgenerated = '';
            EXECUTE format('INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM unnest(array_fill($1::%1$s, ARRAY[$2]))',
                change.relation, names) USING change.content, -change.count::int;
        END IF;
    END LOOP;
    DELETE FROM stocklock.log WHERE NOT is_kept;
END $$;

SELECT stocklock.add_triggers();
