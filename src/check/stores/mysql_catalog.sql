-- What a statement can reach through each name. A row has a kind, a name and a value.
WITH relation AS (
    SELECT table_schema AS schema_name, table_name AS own_name, lower(table_name) AS name, table_type AS kind,
        concat(if(table_schema = database(), '', concat('`', table_schema, '`.')), '`', table_name, '`') AS full_name
    FROM information_schema.tables
    WHERE table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema', 'stocklock')
)
SELECT 'table', name, full_name FROM relation WHERE kind = 'BASE TABLE';

SELECT 'opaque', lower(table_name), '' FROM information_schema.tables
WHERE table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')
    AND (table_type <> 'BASE TABLE' OR table_name NOT REGEXP '^[[:alnum:]_]+$');

SELECT 'opaque', lower(event_object_table), '' FROM information_schema.triggers
WHERE trigger_schema <> 'sys' AND trigger_name NOT LIKE 'stocklock%';

SELECT 'opaque', lower(routine_name), '' FROM information_schema.routines WHERE routine_schema NOT IN ('mysql', 'sys');

SELECT 'commits', lower(routine_name), '' FROM information_schema.routines
WHERE routine_schema NOT IN ('mysql', 'sys') AND lower(routine_definition) LIKE '%commit%';

SELECT 'parent', lower(table_name), lower(referenced_table_name) FROM information_schema.referential_constraints;

SELECT 'cascade', lower(referenced_table_name), '' FROM information_schema.referential_constraints
WHERE delete_rule IN ('CASCADE', 'SET NULL');

SELECT if(data_type REGEXP '^(tiny|small|medium|big)?int$|^decimal|^float|^double', 'number', 'column'),
    concat(if(table_schema = database(), '', concat('`', table_schema, '`.')), '`', table_name, '`'),
    concat('`', column_name, '`')
FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
WHERE table_type = 'BASE TABLE'
    AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema', 'stocklock');
