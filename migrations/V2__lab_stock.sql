-- The shelves of the lab strategies that keep their stock in Postgres. Counts are units.
CREATE TABLE stocklock_lab_stock (
    -- The instance's prefix and the strategy's name.
    shelf     text COLLATE "C" NOT NULL,
    sku       text COLLATE "C" NOT NULL,
    stocked   bigint NOT NULL,
    remaining bigint NOT NULL,
    sold      bigint NOT NULL,

    PRIMARY KEY (shelf, sku)
);
