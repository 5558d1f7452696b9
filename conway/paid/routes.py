"""The HTTP side of the paid endpoint."""

import asyncio
import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from x402.http.utils import encode_payment_required_header

from conway.context import Runtime
from conway.models.call import warm_up
from conway.paid import discovery, l402
from conway.paid.announce import keep_announcing
from conway.paid.checkout import Checkout, PaymentCredential, read_credential
from conway.paid.request import Ask, Declined, body_limit, busy, read_query
from conway.paid.sales import Sale
from conway.paid.settings import PATH
from conway.util.asgi import read_body

BACKLOG = 128  # payments in hand at once, and likewise requests for an offer
READ_WITHIN = 10
NO_STORE = {"Cache-Control": "no-store"}


def routes(rt: Runtime) -> list[Route]:
    endpoint = Endpoint(Checkout(rt))
    with suppress(Declined):  # `status` says why, and an edit to the settings can put it right
        endpoint.checkout.backends()
    warm_up(rt)
    threading.Thread(target=keep_announcing, args=(endpoint.checkout,), daemon=True, name="announce").start()
    return [Route(PATH, endpoint.ask, methods=["POST"]), Route("/openapi.json", endpoint.describe)]


class Endpoint:
    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        # Threads of its own for each kind of wait, so that none holds up another, or the webhook.
        self._offers = ThreadPoolExecutor(4, "offer")
        self._sales = ThreadPoolExecutor(BACKLOG, "sale")
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._buying = self._asking = 0

    def describe(self, request: Request) -> Response:
        try:
            return JSONResponse(discovery.openapi(self.checkout.backends().terms))
        except Declined as refusal:
            return _refuse(refusal)

    async def ask(self, request: Request) -> Response:
        try:
            ask = await _read(request, self.checkout.rt.settings.paid.max_query_bytes)
            try:
                credential = read_credential(
                    request.headers.get("payment-signature"), request.headers.get("authorization", "")
                )
                if credential is None:
                    raise Declined(402, "Payment required")
                sale = await self._buy(ask, credential)
            except Declined as refusal:
                if refusal.status not in (401, 402):
                    raise
                return await self._offer(ask, refusal)
        except Declined as refusal:
            return _refuse(refusal)
        receipt = base64.b64encode(json.dumps(sale.receipt).encode()).decode()
        return JSONResponse(sale.answer, headers={"PAYMENT-RESPONSE": receipt, **NO_STORE})

    async def _buy(self, ask: Ask, credential: PaymentCredential) -> Sale:
        # Copies of one payment wait here, holding no thread, and then find the first one's answer.
        async with self._turns.setdefault(credential.claim, asyncio.Lock()):
            if self._buying >= BACKLOG:
                raise busy()
            self._buying += 1
            try:
                return await asyncio.get_running_loop().run_in_executor(
                    self._sales, self.checkout.sell, ask, credential
                )
            finally:
                self._buying -= 1

    async def _offer(self, ask: Ask, refusal: Declined) -> Response:
        if max(self._buying, self._asking) >= BACKLOG:
            raise busy()
        self._asking += 1
        try:
            run = asyncio.get_running_loop().run_in_executor
            required, invoice = await run(self._offers, self.checkout.offer, ask, str(refusal))
        finally:
            self._asking -= 1
        headers = {"PAYMENT-REQUIRED": encode_payment_required_header(required), **NO_STORE}
        if invoice:
            headers["WWW-Authenticate"] = l402.challenge(invoice)
        body = required.model_dump_json(by_alias=True, exclude_none=True)
        return Response(body, refusal.status, headers, "application/json")


async def _read(request: Request, max_query_bytes: int) -> Ask:
    if request.scope["query_string"]:
        raise Declined(400, "The URL takes no parameters")
    try:
        body = await read_body(request, body_limit(max_query_bytes), READ_WITHIN)
    except HTTPException as error:
        raise Declined(error.status_code, error.detail) from None
    return Ask(read_query(body, max_query_bytes), body, request.headers.get("cf-connecting-ip", "")[:45] or None)


def _refuse(refusal: Declined) -> Response:
    return JSONResponse({"error": str(refusal)}, refusal.status, refusal.headers | NO_STORE)
