CREATE TABLE item (id integer PRIMARY KEY, stock integer NOT NULL);
INSERT INTO item VALUES (1, 0);
