"""The `read`, `write` and `edit` tools."""

import base64
import io

import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conway.errors import Refused
from conway.execution import files
from tests.support.standins.model import call, plan
from tests.support.standins.server import Response

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def pdf(pages=1):
    writer, data = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(10, 10)
    writer.write(data)
    return data.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_edit_keeps_every_other_byte(tmp_path, encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    (tmp_path / "f").write_bytes(saved("café\none\ntwo\n"))
    files.edit(tmp_path, str, "f", "one\ntwo", "1\n2")
    assert (tmp_path / "f").read_bytes() == saved("café\n1\n2\n")


def test_an_edit_that_does_not_match_says_what_is_nearest(tmp_path):
    (tmp_path / "f").write_text("import os\n\ndef total(items):\n\treturn sum(items)\n")
    with pytest.raises(Refused, match=r"from line 3, is:\ndef total\(items\):\n\treturn sum"):
        files.edit(tmp_path, str, "f", "def total(items):\n    return sum(items)", "")
    with pytest.raises(Refused, match="occurs 2 times"):
        files.edit(tmp_path, str, "f", "items", "")


def test_the_nearest_text_is_found_among_many_like_lines(tmp_path):
    (tmp_path / "f").write_text("".join(f"total_{n} = sum(row[{n}] for row in rows)\n" for n in range(5000)))
    with pytest.raises(Refused, match="from line 4322, "):
        files.edit(tmp_path, str, "f", "total_4321 = sum(row[4321] for row in table)", "")


def test_a_long_pdf_is_turned_into_text_once_until_it_changes(tmp_path, monkeypatch):
    extracted = []
    monkeypatch.setattr(files.pdf, "text", lambda data: extracted.append(data) or f"one\nversion {len(extracted)}")
    for pages, version in ((31, 1), (31, 1), (32, 2)):
        (tmp_path / "f").write_bytes(pdf(pages))
        assert files.read(tmp_path, str, "f", 2, None)["text"] == f"version {version}"


@given(st.lists(st.integers(0, 20_000), min_size=1, max_size=8))
def test_the_pages_of_a_file_join_up_to_it(tmp_path_factory, lengths):
    folder, whole = tmp_path_factory.getbasetemp(), "".join("x" * length + "\n" for length in lengths)
    (folder / "paged").write_text(whole)
    seen, offset = "", "1"
    while offset:
        page, _, rest = files.read(folder, str, "paged", int(offset), None)["text"].partition("[Lines")
        seen, offset = seen + page, rest.rpartition(" ")[2].strip(".]")
    assert seen == whole


@pytest.mark.parametrize("path", [".env", "../outside", "link", ".git/config"])
def test_the_sandboxes_rules_hold(conway, model, work, path):
    (conway.work / ".env").write_text("A=hidden")
    (conway.folder / "outside").write_text("hidden")
    (conway.work / "link").symlink_to(conway.folder / "outside")
    moves = call("read", path=path), call("write", path=path, content="x"), call("edit", path=path, old="h", new="")
    for move in moves:
        model.script(move, "BLOCKED: no")
        assert work()[1][0].state == "failed" and "] hidden" not in model.asked("actor")[-1].text
    assert (conway.folder / "outside").read_text() == "hidden" and not (conway.work / ".git").exists()


@pytest.mark.parametrize(("data", "kind"), [(PNG, "image"), (pdf(), "document")], ids=["image", "pdf"])
def test_an_image_or_a_pdf_is_shown_to_the_acting_model_as_it_was(conway, model, work, data, kind):
    (conway.work / "scan").write_bytes(data)
    model.script(call("read", path="scan"), call("write", path="scan", content="gone"), "BLOCKED: no")
    work()
    _, shown = model.asked("actor")[-1].request.json["messages"][2]["content"][0]["content"]
    assert (shown["type"], base64.b64decode(shown["source"]["data"])) == (kind, data)


def test_an_image_that_the_provider_rejects_does_not_end_the_task(conway, model, work):
    (conway.work / "scan").write_bytes(PNG)
    model.script(
        call("read", path="scan"), Response({"error": {"message": "Could not process image"}}, 400), "Damaged."
    )
    assert work()[0].result == "Damaged." and b"base64" not in model.asked("actor")[-1].request.body


def test_they_and_the_snapshot_work_on_a_remote_worker(conway, model, broker, machine):
    one = machine("one")
    (one.work / "notes").write_text("old")
    edit = call("edit", path="notes", old="old", new="new")
    model.script(
        [call("write", path="a/b", content="x"), edit, call("read", path="a/b"), plan("grep new notes")], "Done."
    )
    task = conway.json("run", "Edit", "--node", "one", "--workdir", one.work)
    assert (task["proof"], task["steps"][2]["output"], (one.work / "notes").read_text()) == ("model_checks", "x", "new")
    assert '<file "notes">\nold' in model.turns[0].text
