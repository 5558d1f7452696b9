-- A host that a task's tree may go on reading from, whatever it reads meanwhile.
CREATE TABLE task_hosts (
    task_id INTEGER NOT NULL REFERENCES tasks,
    host    TEXT NOT NULL,
    is_private INTEGER NOT NULL DEFAULT 0, -- it was asked with a secret, or at a private address
    PRIMARY KEY (task_id, host)
) WITHOUT ROWID;

-- A task's own checkout of a project.
CREATE TABLE checkouts (
    task_id    INTEGER PRIMARY KEY REFERENCES tasks,
    project    TEXT NOT NULL,
    repository TEXT NOT NULL,
    branch     TEXT NOT NULL,
    base       TEXT NOT NULL, -- the commit that the branch starts from
    gaps       TEXT NOT NULL, -- what it lacks of the project, in words
    delivered  TEXT,          -- the commit that was last put into the owner's repository
    published  TEXT,          -- the commit for which the publish command was last started
    publish_ok INTEGER,       -- null until that has ended
    publish_output TEXT NOT NULL DEFAULT ''
);

-- A handed file on its way to a Linear issue.
CREATE TABLE linear_attachments (
    file_id     INTEGER PRIMARY KEY REFERENCES handed_files ON DELETE CASCADE,
    url         TEXT NOT NULL,
    is_attached INTEGER NOT NULL DEFAULT 0
);

-- The owner was asked to let it write to their folder with no snapshot, and so with no undo.
ALTER TABLE steps ADD COLUMN lacks_snapshot INTEGER NOT NULL DEFAULT 0;

-- The owner's files in which the model left a URL. It outlasts `forget`, as the files do, so it holds no name.
CREATE TABLE planted_files (digest TEXT PRIMARY KEY) WITHOUT ROWID; -- of a file's path, or of a whole folder's

-- The steps that are writing to a folder of the owner's, or were interrupted there.
CREATE TABLE open_writes (
    id     INTEGER PRIMARY KEY,
    digest TEXT NOT NULL,   -- of the folder
    task   TEXT NOT NULL,   -- as the snapshots name it
    step   INTEGER NOT NULL
);

ALTER TABLE steps ADD COLUMN is_planted INTEGER NOT NULL DEFAULT 0; -- it read such a file
