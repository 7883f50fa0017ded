-- What a statement can reach through each name. A row has a kind, a name and a value.
WITH relation AS (
    SELECT class.*, lower(relname) AS name
    FROM pg_class AS class JOIN pg_namespace AS namespace ON namespace.oid = relnamespace
    WHERE nspname NOT LIKE 'pg\_%' AND nspname NOT IN ('information_schema', 'stocklock')
), routine AS (
    SELECT lower(proname) AS name, prokind, prosrc
    FROM pg_proc JOIN pg_namespace AS namespace ON namespace.oid = pronamespace
    JOIN pg_language AS language ON language.oid = prolang
    WHERE nspname NOT LIKE 'pg\_%' AND nspname NOT IN ('information_schema', 'stocklock') AND lanname NOT IN ('c', 'internal')
)
SELECT 'table', name, oid::regclass::text FROM relation WHERE relkind IN ('r', 'p')
UNION ALL
SELECT 'parent', child.name, parent.name
FROM pg_constraint JOIN relation AS child ON child.oid = conrelid JOIN relation AS parent ON parent.oid = confrelid
UNION ALL
SELECT 'opaque', name, '' FROM relation
WHERE relkind IN ('v', 'm', 'f', 'p') OR (relkind = 'r' AND (
    relhasrules OR relrowsecurity OR relhassubclass OR relispartition OR name !~ '^\w+$'
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation.oid AND NOT tgisinternal AND tgname NOT LIKE 'stocklock%')))
UNION ALL
SELECT 'cascade', parent.name, ''
FROM pg_constraint JOIN relation AS parent ON parent.oid = confrelid
WHERE confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r')
UNION ALL
SELECT 'opaque', name, '' FROM routine
UNION ALL
SELECT 'commits', name, '' FROM routine WHERE prokind = 'p' AND prosrc ~* '\m(commit|rollback)\M'
UNION ALL
SELECT CASE WHEN atttypid::regtype::text IN ('smallint', 'integer', 'bigint', 'numeric', 'real', 'double precision')
    THEN 'number' ELSE 'column' END, relation.oid::regclass::text, quote_ident(attname)
FROM relation JOIN pg_attribute ON attrelid = relation.oid
WHERE relkind = 'r' AND attnum > 0 AND NOT attisdropped
UNION ALL
SELECT 'setting', '', array_to_string(setconfig, ' ') FROM pg_db_role_setting
