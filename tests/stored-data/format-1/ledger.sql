CREATE TABLE public.stocklock_cursors (
    shop text NOT NULL COLLATE pg_catalog."C",
    partition smallint NOT NULL,
    entry_ms bigint DEFAULT 0 NOT NULL,
    entry_seq bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.stocklock_events (
    shop text NOT NULL COLLATE pg_catalog."C",
    partition smallint NOT NULL,
    entry_ms bigint NOT NULL,
    entry_seq bigint NOT NULL,
    "position" integer NOT NULL,
    at timestamp with time zone NOT NULL,
    kind text NOT NULL,
    sku text NOT NULL COLLATE pg_catalog."C",
    quantity bigint NOT NULL,
    order_id text COLLATE pg_catalog."C",
    buyer text,
    idempotency_key text,
    expires_at timestamp with time zone
);
CREATE TABLE public.stocklock_lab_stock (
    shelf text NOT NULL COLLATE pg_catalog."C",
    sku text NOT NULL COLLATE pg_catalog."C",
    stocked bigint NOT NULL,
    remaining bigint NOT NULL,
    sold bigint NOT NULL
);
CREATE TABLE public.stocklock_migrations (
    version integer NOT NULL,
    name character varying(255),
    applied_on character varying(255),
    checksum character varying(255)
);
INSERT INTO public.stocklock_cursors VALUES ('stocklock:shop', 8, 3798909548705, 0);
INSERT INTO public.stocklock_cursors VALUES ('stocklock:shop', 9, 3798909548621, 0);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 9, 3798909542309, 0, 0, '2090-05-19 20:39:02.309+00', 'stocked', 'kettle', 20, NULL, NULL, NULL, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 9, 3798909542329, 0, 0, '2090-05-19 20:39:02.329+00', 'sold', 'kettle', 1, '9-3798909542329-0-0', 'x', NULL, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 9, 3798909542355, 0, 0, '2090-05-19 20:39:02.355+00', 'sold', 'kettle', 1, '9-3798909542355-0-0', 'y', NULL, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 9, 3798909542377, 0, 0, '2090-05-19 20:39:02.377+00', 'refunded', 'kettle', 1, '9-3798909542355-0-0', 'y', NULL, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 9, 3798909542387, 0, 0, '2090-05-19 20:39:02.387+00', 'held', 'kettle', 1, '9-3798909542387-0-0', 'y', NULL, '2090-05-19 20:39:03.387+00');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 9, 3798909543722, 0, 0, '2090-05-19 20:39:03.722+00', 'expired', 'kettle', 1, '9-3798909542387-0-0', 'y', NULL, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 9, 3798909546425, 0, 0, '2090-05-19 20:39:06.425+00', 'adjusted', 'kettle', 1, NULL, NULL, NULL, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 8, 3798909548590, 0, 0, '2090-05-19 20:39:08.59+00', 'stocked', '票', 9, NULL, NULL, NULL, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 8, 3798909548641, 0, 0, '2090-05-19 20:39:08.641+00', 'sold', '票', 1, '8-3798909548641-0-0', NULL, '"quoted"', NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 8, 3798909548682, 0, 0, '2090-05-19 20:39:08.682+00', 'held', '票', 1, '8-3798909548682-0-0', NULL, NULL, '2090-05-19 21:39:08.682+00');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 8, 3798909548705, 0, 0, '2090-05-19 20:39:08.705+00', 'confirmed', '票', 1, '8-3798909548682-0-0', NULL, NULL, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 9, 3798909548621, 0, 0, '2090-05-19 20:39:08.621+00', 'sold', 'kettle', 2, '9-3798909548621-0-0', 'x', 'plain', NULL);
INSERT INTO public.stocklock_migrations VALUES (1, 'ledger', '2027-01-02T17:05:42.304862839Z', '2491258964836267271');
INSERT INTO public.stocklock_migrations VALUES (2, 'lab_stock', '2027-01-02T17:05:42.304866776Z', '7970768418647974823');
ALTER TABLE ONLY public.stocklock_cursors
    ADD CONSTRAINT stocklock_cursors_pkey PRIMARY KEY (shop, partition);
ALTER TABLE ONLY public.stocklock_events
    ADD CONSTRAINT stocklock_events_pkey PRIMARY KEY (shop, partition, entry_ms, entry_seq, "position");
ALTER TABLE ONLY public.stocklock_lab_stock
    ADD CONSTRAINT stocklock_lab_stock_pkey PRIMARY KEY (shelf, sku);
ALTER TABLE ONLY public.stocklock_migrations
    ADD CONSTRAINT stocklock_migrations_pkey PRIMARY KEY (version);
CREATE INDEX stocklock_events_by_order ON public.stocklock_events USING btree (order_id) WHERE (kind = ANY (ARRAY['confirmed'::text, 'cancelled'::text, 'refunded'::text, 'expired'::text]));
