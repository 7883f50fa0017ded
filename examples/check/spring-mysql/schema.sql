CREATE TABLE item (id integer PRIMARY KEY, price integer NOT NULL, stock integer NOT NULL);
INSERT INTO item VALUES (1, 999, 10);
CREATE TABLE orders (
    id char(36) PRIMARY KEY,
    buyer varchar(64) NOT NULL,
    price integer NOT NULL,
    status enum('pending', 'confirmed') NOT NULL DEFAULT 'pending',
    INDEX (buyer)
);
