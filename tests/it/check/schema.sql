-- In the form that pg_dump writes.

\restrict key

SET transaction_timeout = 0;
SELECT pg_catalog.set_config('search_path', '', false);

CREATE TABLE public.item (stock integer, locked_until timestamp with time zone);
ALTER TABLE public.item OWNER TO shop;
CREATE TABLE public.orders (id text);

CREATE FUNCTION public.buy(locks boolean) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM item WHERE locks FOR UPDATE;
    IF (SELECT stock FROM item) < 1 THEN
        RETURN false;
    END IF;
    UPDATE item SET stock = stock - 1;
    RETURN true;
END $$;

COPY public.item (stock, locked_until) FROM stdin;
0	-infinity
\.

GRANT ALL ON TABLE public.item TO shop;

\unrestrict key
