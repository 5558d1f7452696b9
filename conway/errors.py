"""The failures that Conway expects. Any other exception is a bug."""


class ConwayError(Exception):
    """Something the owner must put right. Its text is shown as one line, with exit code 2."""


class Transient(Exception):
    """An outside service is away or busy. The caller waits for `agent.retry.backoff` and tries again."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Away(Transient):
    """The machine or channel that a step needs is absent. Its task goes back into the queue, to hold no slot."""


class Refused(Exception):
    """This one action or message cannot be carried out, and nothing happened. Trying again will not help."""
