"""Put the files that a task handed over on its ticket, each once."""

from conway.context import Runtime
from conway.errors import Refused, Transient
from conway.integrations import chat
from conway.integrations.linear import api, queries
from conway.journal import handed
from conway.journal.handed import HandedFile
from conway.util.text import one_line, printable

UPLOAD_TIMEOUT = 300


def deliver(rt: Runtime, task_id: int, issue_id: str) -> list[str]:
    """Attach the files that are not attached yet, and return why any cannot be."""
    problems = []
    for file in handed.of_task(rt.journal, task_id):
        try:
            _attach(rt, file, issue_id)
        except (Refused, api.Forbidden, OSError) as error:
            problems.append(f"{file.name} could not be attached: {error}")
    return problems


def _attach(rt: Runtime, file: HandedFile, issue_id: str) -> None:
    """Upload a file and attach it, unless that has been done.

    Linear keeps one attachment for an issue and a URL, so the URL is saved before the attachment is made.
    """
    journal = rt.journal
    rows = journal.rows("SELECT url, is_attached FROM linear_attachments WHERE file_id = ?", file.id)
    url, is_attached = rows[0] if rows else (_upload(rt, file), False)
    if is_attached:
        return
    with journal.write(durable=True):
        journal.run("INSERT OR IGNORE INTO linear_attachments (file_id, url) VALUES (?, ?)", file.id, url)
    fields = {"issueId": issue_id, "url": url, "title": printable(one_line(file.name, 200))}
    api.write(rt, queries.ADD_ATTACHMENT, {"input": fields})
    journal.run("UPDATE linear_attachments SET is_attached = 1 WHERE file_id = ?", file.id)


def _upload(rt: Runtime, file: HandedFile) -> str:
    data = file.path.read_bytes()
    wanted = {"type": file.media_type, "name": file.name, "size": len(data)}
    if not (place := api.write(rt, queries.UPLOAD, wanted)["uploadFile"]):
        raise Refused("Linear gave no place to upload it to")
    headers = {"content-type": file.media_type, "cache-control": "public, max-age=31536000"}
    headers |= {header["key"].lower(): header["value"] for header in place["headers"]}
    reply = chat.request("Linear's storage", place["uploadUrl"], UPLOAD_TIMEOUT, "PUT", content=data, headers=headers)
    if not reply.is_success:
        raise (Transient if reply.status_code == 429 else Refused)(
            f"Linear's storage answered HTTP {reply.status_code}"
        )
    return str(place["assetUrl"])
