"""Ask the acting model for its next reply, compacting its history first if that has grown too long."""

from dataclasses import replace
from datetime import datetime
from typing import Any, cast

from conway import registry
from conway.context import StepContext
from conway.core import prompts
from conway.core.messages import Prompt, Turn, UserMessage
from conway.core.prompts import acting, earlier
from conway.core.proof import request_began
from conway.core.types import Step
from conway.execution import credentials, start_of_work
from conway.journal import chats, checks, steps, tasks, turns
from conway.journal.ledger import Account
from conway.memory import recall
from conway.models import call as models
from conway.models import prices
from conway.models.schema import schema
from conway.models.types import Offer, Reply, Request
from conway.owner.drafts import Draft
from conway.projects import checkout
from conway.schedule.tools import briefing
from conway.settings.home import MAX_OWNERS_FILE, read_text
from conway.tasks import batch
from conway.util.text import clip, one_line

SHORT = 1500  # characters of each output, once the provider has found the prompt too long
FEW_ENTRIES = 2  # of a chat's history, in that case
BYTES_A_TOKEN = 3
ABOUT_MASKS = (
    f"{credentials.MASK} stands for a token: keep it by using `edit`. "
    "If that token is not yet in git, commands cannot change or commit its file."
)
FILES_GONE = "Their images and PDFs are no longer shown. If you need them, read them again, fewer at a time."


class Conversation:
    def __init__(self, ctx: StepContext) -> None:
        self._ctx, self._journal = ctx, ctx.rt.journal
        self._steps = steps.of_task(self._journal, ctx.task.id)
        known = turns.of_task(self._journal, ctx.task.id)
        self._earlier = [turn for turn in known if turn.n < ctx.step.n]
        self._chat = chats.before_task(self._journal, ctx.task)
        self.poorly_judged = [step for step in self._steps if step.is_news]
        now = datetime.now(ctx.rt.settings.zone)
        told = acting.news(now, checks.of_task(self._journal, ctx.task.id), self.poorly_judged)
        # A summary that was paid for outlasts a wait.
        self.turn = replace(known[-1], told=told) if known != self._earlier else Turn(ctx.task.id, ctx.step.n, told)
        if not self._earlier or self._earlier[-1].n < request_began(self._steps):
            self.turn = replace(self.turn, survey=_survey(ctx))
        if self._shows_a_mask():
            self.turn = replace(self.turn, told=f"{ABOUT_MASKS}\n{told}")

    def _shows_a_mask(self) -> bool:
        """Return whether a credential is masked in what is new in this turn."""
        since = self._earlier[-1].n if self._earlier else 0
        texts = [*self.turn.survey.get("heads", {}).values(), *(step.output for step in self._steps if step.n >= since)]
        return any(credentials.MASK in text for text in texts)

    def ask(self) -> Reply:
        request = self._request()
        if _likely_tokens(request) > self._ctx.rt.settings.models.context_tokens and self._can_compact():
            self._compact(prompts.PAGE)
            request = self._request()
        reply = self._send(request)
        if reply.too_long:
            self._compact(SHORT)
            reply = self._send(self._request())
        elif (
            reply.rejected and self._earlier and turns.drop_files(self._journal, self.turn.task_id, self._earlier[-1].n)
        ):
            remark = f"What you read could not be shown to you. {reply.problem}"
            self.turn = replace(self.turn, told=f"{remark}\n{self.turn.told}")
            reply = self._send(self._request())
        return reply

    def _can_compact(self) -> bool:
        return bool(self._earlier) and self.turn.summary is None

    def _compact(self, limit: int) -> None:
        """Replace the history with the model's own notes. The last results stay, since it has not acted on them."""
        survey = _survey(self._ctx)
        if limit == SHORT:
            survey["heads"] = {}
        summary = self.turn.summary and clip(self.turn.summary, 4 * limit)
        if self._can_compact():
            latest = [step for step in self._steps if self._earlier[-1].n <= step.n < self.turn.n]
            results = [prompts.retold(step, max(limit // len(latest), SHORT)) for step in latest]
            if turns.shown_files(self._journal, self.turn.task_id, self._earlier[-1].n):
                results.append(FILES_GONE)
            summary = "\n".join([self._notes(limit), "Your latest steps:", *results])
        self.turn = replace(self.turn, summary=summary, survey=survey)
        turns.save(self._journal, self.turn)

    def _notes(self, limit: int) -> str:
        for each in dict.fromkeys((limit, SHORT)):
            request = self._request(each)
            reply = self._call("compact", replace(request, prompt=replace(request.prompt, now=prompts.text("compact"))))
            if not reply.too_long:
                break
        if reply.text and not (reply.calls or reply.refused):
            return reply.text
        before = acting.since_summary(self._earlier)[0].summary or ""
        return clip("\n".join([before, *map(_in_brief, self._steps[:-1])]), 20 * SHORT).strip()

    def _send(self, request: Request) -> Reply:
        with Draft(self._ctx.rt, self.turn.task_id) as draft:
            return self._call("choose", replace(request, on_text=draft.write))

    def _call(self, purpose: str, request: Request) -> Reply:
        ctx = self._ctx
        account = Account(purpose, ctx.task, ctx.step.id, waits=ctx.step.waits)
        return models.call(ctx.rt, account, "act", request, ctx.task.spec.model)

    def _request(self, limit: int = prompts.PAGE) -> Request:
        rt, task, settings = self._ctx.rt, self._ctx.task, self._ctx.rt.settings.models
        current = acting.since_summary([*self._earlier, self.turn])
        files = turns.shown_files(self._journal, task.id, current[0].n) if limit > SHORT else {}
        chat = earlier.texts((self._chat or [])[0 if limit > SHORT else -FEW_ENTRIES :], rt.settings.zone)
        history = acting.history(task, self._steps, current, self._context(), files, limit, chat)
        owners = [path for path in (rt.home.instructions, rt.home.memory) if path.exists()]
        system = acting.system({path.name: read_text(path, MAX_OWNERS_FILE).strip() for path in owners})
        offers = [
            Offer(
                tool.name, tool.about if isinstance(tool.about, str) else tool.about(rt), schema(cast(Any, tool.args))
            )
            for tool in batch.offered(self._ctx)
        ]
        prompt = Prompt(system, history)
        return Request(prompt, settings.max_tokens, offers, effort=settings.effort, least_tokens=models.LEAST_TOKENS)

    def _context(self) -> dict[int, list[str]]:
        """Return what goes with the first two requests. It is not stored with them, so that `forget` reaches it."""
        rt, task = self._ctx.rt, self._ctx.task
        by_words, by_meaning = recall.notes(rt, task, is_first_turn=not self._earlier)
        first = [earlier.IN_A_CHAT * (self._chat is not None), *briefing(rt, task), by_words]
        first.append(checkout.briefing(rt, task))
        if task.parent_id:
            first.append(f"It is a sub-task of: {tasks.get(rt.journal, task.parent_id).title}")
        return {0: [text for text in first if text], 1: [by_meaning] if by_meaning else []}


def _likely_tokens(request: Request) -> int:
    """Estimate a request's length. A file that was just read counts for a third of the most that it can be."""
    results = cast(UserMessage, request.prompt.history[-1]).results
    at_most = sum(result.file.max_tokens for result in results if result.file)
    return prices.input_tokens(request, BYTES_A_TOKEN) - at_most * 2 // 3


def _survey(ctx: StepContext) -> dict[str, Any]:
    """Describe the workdir, the skills and the MCP tools. It is stored with its turn, so later requests repeat it."""
    survey = start_of_work.survey(ctx)
    directories = [registry.load(name)(ctx) for name in registry.DIRECTORIES]
    return survey | {"setting": [*filter(None, directories), *survey["setting"]]}


def _in_brief(step: Step) -> str:
    return f"{prompts.in_brief(step)} {one_line(step.thought, 300)}"
