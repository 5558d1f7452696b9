"""The SQLite journal: the only truth about tasks, money and reports."""
