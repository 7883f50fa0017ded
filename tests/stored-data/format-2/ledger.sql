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
    expires_at timestamp with time zone,
    line smallint,
    cart boolean,
    detail text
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
CREATE TABLE public.stocklock_shops (
    shop text NOT NULL COLLATE pg_catalog."C",
    shop_id text NOT NULL,
    ledger_id text NOT NULL,
    partitions smallint NOT NULL,
    tags boolean NOT NULL,
    retention_ms bigint NOT NULL,
    refund_window_ms bigint,
    gap_until_ms bigint NOT NULL
);
INSERT INTO public.stocklock_cursors VALUES ('stocklock:shop', 1, 3799431345124, 0);
INSERT INTO public.stocklock_cursors VALUES ('stocklock:shop', 0, 3799431345124, 0);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431336496, 0, 0, '2090-05-25 21:35:36.496+00', 'stocked', 'kettle', 50, NULL, NULL, NULL, NULL, 0, false, '{"rules":{"per_buyer_limit":5,"opens_at":null,"closes_at":null},"created_as":39789160013467}');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431336571, 0, 0, '2090-05-25 21:35:36.571+00', 'sold', 'kettle', 1, '1-3799431336571-0-0', 'x', NULL, NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431336687, 0, 0, '2090-05-25 21:35:36.687+00', 'sold', 'kettle', 3, '1-3799431336687-0-0', 'y', NULL, NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431336779, 0, 0, '2090-05-25 21:35:36.779+00', 'refunded', 'kettle', 1, '1-3799431336687-0-0', 'y', NULL, NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431336868, 0, 0, '2090-05-25 21:35:36.868+00', 'held', 'kettle', 1, '1-3799431336868-0-0', 'y', NULL, '2090-05-25 21:35:37.868+00', 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431337982, 0, 0, '2090-05-25 21:35:37.982+00', 'expired', 'kettle', 1, '1-3799431336868-0-0', 'y', NULL, NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431340924, 0, 0, '2090-05-25 21:35:40.924+00', 'adjusted', 'kettle', 1, NULL, NULL, NULL, NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431344247, 0, 0, '2090-05-25 21:35:44.247+00', 'stocked', '{show}a', 1000000000000, NULL, NULL, NULL, NULL, 0, false, '{"rules":{"per_buyer_limit":null,"opens_at":null,"closes_at":null},"created_as":128042437527529}');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431344279, 0, 0, '2090-05-25 21:35:44.279+00', 'stocked', '{show}b', 20, NULL, NULL, NULL, NULL, 0, false, '{"rules":{"per_buyer_limit":null,"opens_at":null,"closes_at":null},"created_as":96123611789922}');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 0, 3799431344167, 0, 0, '2090-05-25 21:35:44.167+00', 'stocked', '票', 9, NULL, NULL, NULL, NULL, 0, false, '{"rules":{"per_buyer_limit":null,"opens_at":"2020-01-01T00:00:00Z","closes_at":null},"created_as":105699089508389}');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 0, 3799431344203, 0, 0, '2090-05-25 21:35:44.203+00', 'rules_changed', '票', 0, NULL, NULL, NULL, NULL, 0, false, '{"rules":{"closes_at":"2200-01-01T00:00:00Z"}}');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431344355, 0, 0, '2090-05-25 21:35:44.355+00', 'sold', 'kettle', 2, '1-3799431344355-0-0', 'x', 'plain', NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431344549, 0, 0, '2090-05-25 21:35:44.549+00', 'sold', '{show}a', 3, '1-3799431344549-0-0', 'z', 'cart', NULL, 0, true, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431344549, 0, 1, '2090-05-25 21:35:44.549+00', 'sold', '{show}b', 2, '1-3799431344549-0-0', 'z', 'cart', NULL, 1, true, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 0, 3799431344448, 0, 0, '2090-05-25 21:35:44.448+00', 'sold', '票', 1, '0-3799431344448-0-0', NULL, 'one line', NULL, 0, true, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431344635, 0, 0, '2090-05-25 21:35:44.635+00', 'refunded', '{show}a', 1, '1-3799431344549-0-0', 'z', 'cart', NULL, 0, true, '{"refund":["refund",9333105996591070009]}');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431344635, 0, 1, '2090-05-25 21:35:44.635+00', 'adjusted', '{show}a', -1, NULL, NULL, NULL, NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 0, 3799431344711, 0, 0, '2090-05-25 21:35:44.711+00', 'sold', '票', 2, '0-3799431344711-0-0', NULL, NULL, NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 0, 3799431344762, 0, 0, '2090-05-25 21:35:44.762+00', 'refunded', '票', 2, '0-3799431344711-0-0', NULL, NULL, NULL, 0, false, '{"refund":["whole",2487687655780802674]}');
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 0, 3799431344795, 0, 0, '2090-05-25 21:35:44.795+00', 'held', '票', 1, '0-3799431344795-0-0', NULL, NULL, '2090-05-25 22:35:44.795+00', 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431344995, 0, 0, '2090-05-25 21:35:44.995+00', 'sold', '{show}b', 1, '1-3799431344995-0-0', NULL, 'voided', NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431345076, 0, 0, '2090-05-25 21:35:45.076+00', 'refunded', '{show}b', 1, '1-3799431344995-0-0', NULL, 'voided', NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431345076, 0, 1, '2090-05-25 21:35:45.076+00', 'voided', '{show}b', 0, '1-3799431344995-0-0', NULL, 'voided', NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 1, 3799431345124, 0, 0, '2090-05-25 21:35:45.124+00', 'voided', '', 0, NULL, NULL, 'unused', NULL, 0, true, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 0, 3799431344913, 0, 0, '2090-05-25 21:35:44.913+00', 'confirmed', '票', 1, '0-3799431344795-0-0', NULL, NULL, NULL, 0, false, NULL);
INSERT INTO public.stocklock_events VALUES ('stocklock:shop', 0, 3799431345124, 0, 0, '2090-05-25 21:35:45.124+00', 'voided', '', 0, NULL, NULL, 'unused', NULL, 0, true, NULL);
INSERT INTO public.stocklock_migrations VALUES (1, 'ledger', '2027-01-08T18:02:16.207705363Z', '2491258964836267271');
INSERT INTO public.stocklock_migrations VALUES (2, 'lab_stock', '2027-01-08T18:02:16.223607203Z', '7970768418647974823');
INSERT INTO public.stocklock_migrations VALUES (3, 'shops_and_lines', '2027-01-08T18:02:16.247599208Z', '10515312690188266695');
INSERT INTO public.stocklock_shops VALUES ('stocklock:shop', '07bea727-2d27-4f14-ba36-f481f77bf63c', '689686ec-b091-42f4-82f6-9d6b5d47c5f8', 2, true, 172800000, 2592000000, 0);
ALTER TABLE ONLY public.stocklock_cursors
    ADD CONSTRAINT stocklock_cursors_pkey PRIMARY KEY (shop, partition);
ALTER TABLE ONLY public.stocklock_events
    ADD CONSTRAINT stocklock_events_pkey PRIMARY KEY (shop, partition, entry_ms, entry_seq, "position");
ALTER TABLE ONLY public.stocklock_lab_stock
    ADD CONSTRAINT stocklock_lab_stock_pkey PRIMARY KEY (shelf, sku);
ALTER TABLE ONLY public.stocklock_migrations
    ADD CONSTRAINT stocklock_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.stocklock_shops
    ADD CONSTRAINT stocklock_shops_pkey PRIMARY KEY (shop);
CREATE INDEX stocklock_events_by_order ON public.stocklock_events USING btree (order_id) WHERE (kind = ANY (ARRAY['confirmed'::text, 'cancelled'::text, 'refunded'::text, 'expired'::text]));
CREATE INDEX stocklock_extensions_by_order ON public.stocklock_events USING btree (order_id) WHERE (kind = 'extended'::text);
