-- A chat's conversations. The newest is the current one, and /new adds another.
CREATE TABLE conversations (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    address TEXT NOT NULL,
    folder  TEXT NOT NULL  -- in the home's `work`: the workdir that its turns share
);
CREATE INDEX conversations_by_chat ON conversations (channel, address);

-- What was said in a conversation: the owner's text, or a message of Conway's.
CREATE TABLE entries (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id INTEGER NOT NULL REFERENCES conversations,
    task_id         INTEGER,                    -- the top of the tree
    text            TEXT,
    message_id      INTEGER UNIQUE,             -- in the outbox
    steers          INTEGER NOT NULL DEFAULT 0, -- it came while its task was at work
    unseen          TEXT NOT NULL DEFAULT '[]', -- JSON: its photos and PDFs that the model has yet to be shown
    at              REAL NOT NULL
);
CREATE INDEX entries_by_conversation ON entries (conversation_id);
CREATE INDEX entries_by_task ON entries (task_id);

-- A notice in a conversation may quote any job's result.
CREATE INDEX private_runs ON tasks (job) WHERE job NOT NULL AND confidential;
CREATE INDEX runs_with_strangers_text ON tasks (job) WHERE job NOT NULL AND has_strangers_text;

-- What a task has recalled decides what it may remember and fetch.
CREATE INDEX memory_copies_by_task ON memory_copies (task_id);

-- The newest steering entry that has become one of a task's steps.
CREATE TABLE steered (
    task_id  INTEGER PRIMARY KEY,
    entry_id INTEGER NOT NULL
);

ALTER TABLE outbox ADD COLUMN body TEXT; -- what a chat shows in place of `text`

-- The handed files whose upload to a chat has begun.
CREATE TABLE sent_files (
    file_id INTEGER NOT NULL,
    place   TEXT NOT NULL,
    arrived INTEGER NOT NULL DEFAULT 0, -- the service has said so
    PRIMARY KEY (file_id, place)
) WITHOUT ROWID;

-- Messages in a chat that must change when their task does.
CREATE TABLE live_messages (
    channel TEXT NOT NULL,
    address TEXT NOT NULL,
    ref     TEXT NOT NULL,    -- the service's id for it
    task_id INTEGER NOT NULL,
    as_of   REAL,             -- for an ask, the task's updated_at. NULL: it shows progress
    PRIMARY KEY (channel, address, ref)
) WITHOUT ROWID;
