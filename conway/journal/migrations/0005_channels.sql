-- Which `notify` step last took a dedupe_key. That step's receipt says whether the message went out.
CREATE TABLE dedupe_keys (
    key     TEXT PRIMARY KEY, -- three lines: the job or tree, the destination, and the key as it was given
    step_id INTEGER NOT NULL
) WITHOUT ROWID;

-- The bot's messages about tasks, so that a reply or a button finds its task.
CREATE TABLE telegram_messages (
    chat       INTEGER NOT NULL,
    message_id INTEGER NOT NULL,
    task_id    INTEGER NOT NULL,
    asked_at   REAL, -- the task's updated_at when it asked; its buttons work only while that stands
    PRIMARY KEY (chat, message_id)
) WITHOUT ROWID;
