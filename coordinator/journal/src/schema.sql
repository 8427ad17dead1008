-- Format 1. Text is the JSON of `common`'s types, and blobs are the messages of results.proto.

CREATE TABLE spec (json TEXT NOT NULL);

-- One row. Pending results up to id `summed` are in every sum but their worker's own.
CREATE TABLE run (
    log TEXT NOT NULL,
    latest_second INTEGER NOT NULL,
    records_kept INTEGER NOT NULL,
    summed INTEGER NOT NULL
);
INSERT INTO run VALUES ('{}', 0, 0, 0);

CREATE TABLE members (id INTEGER PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE pending (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    second INTEGER NOT NULL,
    worker TEXT NOT NULL,
    results BLOB NOT NULL
);
CREATE INDEX pending_by_worker ON pending (worker);

CREATE TABLE cells (key TEXT PRIMARY KEY, totals BLOB NOT NULL);
CREATE TABLE slices (key TEXT PRIMARY KEY, totals BLOB NOT NULL);

-- `width` and `start` are in seconds of run time.
CREATE TABLE timeline (
    width INTEGER NOT NULL,
    start INTEGER NOT NULL,
    endpoint INTEGER NOT NULL,
    region INTEGER NOT NULL,
    totals BLOB NOT NULL,
    flow BLOB NOT NULL,
    PRIMARY KEY (width, start, endpoint, region)
);

CREATE TABLE server_samples (
    width INTEGER NOT NULL,
    start INTEGER NOT NULL,
    endpoint INTEGER NOT NULL,
    replica INTEGER NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (width, start, endpoint, replica)
) WITHOUT ROWID;

CREATE TABLE events (id INTEGER PRIMARY KEY, json TEXT NOT NULL);

CREATE TABLE slowest (
    id INTEGER PRIMARY KEY,
    endpoint INTEGER NOT NULL,
    e2e_us INTEGER NOT NULL,
    worker TEXT NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX slowest_by_endpoint ON slowest (endpoint, e2e_us);

CREATE TABLE records (id INTEGER PRIMARY KEY, worker TEXT NOT NULL, records BLOB NOT NULL);
