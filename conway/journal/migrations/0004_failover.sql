-- How far this copy of the journal has come. Of two copies, the one with the higher (epoch, n) is the later.
CREATE TABLE pulse (
    id    INTEGER PRIMARY KEY CHECK (id = 1),
    epoch INTEGER NOT NULL, -- the period of leadership in which it was last written
    n     INTEGER NOT NULL  -- goes up with every pulse
);
INSERT INTO pulse VALUES (1, 0, 0);

-- Each time that the work moved to the other machine.
CREATE TABLE takeovers (
    id        INTEGER PRIMARY KEY,
    node      TEXT NOT NULL,    -- which took over: primary or standby
    last_task INTEGER NOT NULL, -- the highest task number that it inherited
    at        REAL NOT NULL     -- by that node's clock
);

-- The owner's files that the other machine needs, with secrets masked.
CREATE TABLE files (
    name TEXT PRIMARY KEY, -- conway.toml, CRON.json, HEARTBEAT.md, or a task file's path as CRON.json gives it
    text TEXT,             -- NULL: it was removed
    node TEXT NOT NULL     -- where it was last changed
) WITHOUT ROWID;
