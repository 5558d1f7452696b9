-- The Linear issues that Conway has looked at or made. Every time here is by Linear's clock.
CREATE TABLE tickets (
    id         TEXT PRIMARY KEY,           -- Linear's id of the issue
    task_id    INTEGER REFERENCES tasks,   -- its latest task; NULL: it has not been taken yet
    root       TEXT,                       -- set on a sub-issue that Conway made: the ticket whose tree it is in
    live       INTEGER NOT NULL DEFAULT 0, -- it was open at the last look, and unless a sub-issue had the label
    seen_at    REAL NOT NULL DEFAULT 0,    -- its updatedAt at that look
    labelling  REAL,                       -- the labelling that its task used up, named by when the label was last
                                           -- removed before it (0: never); NULL: none, or the label has gone since
    blockers   TEXT NOT NULL DEFAULT '{}', -- JSON: each blocker's id, and whether it is open, completed or cancelled
    queried    TEXT NOT NULL DEFAULT '[]', -- JSON: the cancelled blockers that the owner has been asked about
    heard_at   REAL NOT NULL DEFAULT 0,    -- only a later comment is an answer; 0: Conway has not commented
    moved_to   TEXT                        -- the state that Conway last set, so that the webhook knows its echo
) WITHOUT ROWID;
CREATE INDEX tickets_live ON tickets (live) WHERE live;
CREATE INDEX tickets_by_task ON tickets (task_id);
