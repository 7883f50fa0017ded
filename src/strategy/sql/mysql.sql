-- The tables of the SQL strategies. Text is binary, since a collation would make two SKUs equal.
CREATE TABLE IF NOT EXISTS stocklock_lab_stock (
    shelf     varbinary(255),
    sku       varbinary(255),
    stocked   bigint NOT NULL,
    remaining bigint NOT NULL,
    sold      bigint NOT NULL,
    version   bigint NOT NULL,
    PRIMARY KEY (shelf, sku)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS stocklock_lab_units (
    shelf     varbinary(255),
    sku       varbinary(255),
    unit      bigint,
    remaining bigint NOT NULL,
    PRIMARY KEY (shelf, sku, unit)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS stocklock_lab_orders (
    shelf     varbinary(255),
    sku       varbinary(255),
    order_key varbinary(255),
    quantity  integer NOT NULL,
    PRIMARY KEY (shelf, sku, order_key)
) ENGINE = InnoDB
