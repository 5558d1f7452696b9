"""A sale from offer to answer. Every method blocks, and the caller runs one at a time for each payment."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from x402.schemas import PaymentPayload, PaymentRequired

from conway.context import Runtime
from conway.errors import ConwayError, Transient
from conway.journal import health
from conway.paid import discovery, l402, lnbtc, sales, usdc
from conway.paid.answer import PART as MODEL
from conway.paid.answer import Answerer
from conway.paid.limits import Limiter
from conway.paid.node import LightningNode
from conway.paid.request import Ask, Declined, busy, unbase64
from conway.paid.sales import Invoice, Payment, Sale
from conway.paid.terms import TIMEOUT, Terms, sats_in_usd, terms

MAX_WAIT = 30  # seconds, for a free slot


@dataclass(frozen=True)
class PaymentCredential:
    """What a buyer showed. `claim` is the same for every spelling and form of one payment."""

    claim: str
    digest: str
    shown: usdc.Transfer | l402.Credential | PaymentPayload


@dataclass(frozen=True)
class PaymentBackends:
    """What follows from one version of the settings."""

    terms: Terms
    node: LightningNode | None
    facilitator: usdc.Facilitator | None


def read_credential(signature: str | None, authorization: str) -> PaymentCredential | None:
    if signature is None:
        if not l402.SCHEME.match(authorization):
            return None
        credential = l402.read(authorization)
        return PaymentCredential(f"lightning:{credential.payment_hash}", credential.payment_hash, credential)
    try:
        payment = PaymentPayload.model_validate_json(unbase64(signature))
    except ValueError:
        raise Declined(400, "PAYMENT-SIGNATURE is not an x402 version 2 payment in base64") from None
    if payment.x402_version != 2:
        raise Declined(400, "invalid_x402_version")
    if payment.accepted.network.startswith("lnbtc:"):
        payment_hash = lnbtc.payment_hash(payment)
        return PaymentCredential(f"lightning:{payment_hash}", payment_hash, payment)
    transfer = usdc.read(payment)
    return PaymentCredential(transfer.claim, transfer.proof, transfer)


class Checkout:
    def __init__(self, rt: Runtime) -> None:
        self.rt = rt
        self._answerer = Answerer(rt)
        self._offers, self._checks = Limiter(), Limiter()
        self._lock = threading.Lock()
        self._version: object = None
        self._backends: PaymentBackends | None = None
        self._slots = threading.Semaphore(rt.settings.paid.concurrency)
        self._serving: set[str] = set()

    def backends(self) -> PaymentBackends:
        """The terms are checked again after an edit, and each day, since a model's price can change by date."""
        rt = self.rt
        with self._lock:
            rt.refresh()
            if (version := (rt.config, rt.today())) != self._version:
                self._backends, problem = None, None
                try:
                    self._backends = self._set_up() if rt.config.sells else None
                except ConwayError as error:
                    problem = f"Sales have stopped: {error}"
                self._version = version
                health.record(rt.journal, "paid", problem, tell=True)
                self._drop_old_faults()
            if self._backends is None:
                raise Declined(503, "Not selling at the moment", 60)
            return self._backends

    def _set_up(self) -> PaymentBackends:
        found = terms(self.rt)
        facilitator = usdc.Facilitator(self.rt, found) if found.paid.pay_to else None
        return PaymentBackends(found, LightningNode(self.rt) if found.paid.node else None, facilitator)

    def _drop_old_faults(self) -> None:
        """A part that was taken out of the settings would never report that it works again."""
        journal, paid = self.rt.journal, self.rt.settings.paid
        in_use = {"lightning": paid.node, "facilitator": paid.pay_to, MODEL: paid.selling}
        registries = {f"registry {urlsplit(url).hostname}" for url in paid.registries if paid.selling}
        for name in (found.part for found in health.parts(journal)):
            if not (name in registries if name.startswith("registry ") else in_use.get(name, True)):
                health.remove(journal, name)

    def offer(self, ask: Ask, why: str) -> tuple[PaymentRequired, Invoice | None]:
        backends = self.backends()
        self._answerer.require_open(backends.terms, len(self._serving) + 1)
        self._offers.take(ask.client, backends.terms.paid.unpaid_per_minute)
        invoice = self._invoice(backends, ask)
        accepts = [backends.facilitator.requirements] if backends.facilitator else []
        if invoice and invoice.currency in lnbtc.NETWORKS:
            accepts.append(lnbtc.requirements(invoice))
        if not (accepts or invoice):
            raise Declined(503, "No invoice can be issued now", 30)
        self._gate()  # a standby that takes over must know the invoice
        resource, bazaar = discovery.resource(backends.terms), discovery.bazaar(backends.terms.paid.max_query_bytes)
        return PaymentRequired(error=why, resource=resource, accepts=accepts, extensions=bazaar), invoice

    def _invoice(self, backends: PaymentBackends, ask: Ask) -> Invoice | None:
        if backends.node is None:
            return None
        journal = self.rt.journal
        # Lightning pays first and asks after, so every open invoice is a promise.
        promised = sales.offered_since(journal, time.time() - TIMEOUT) + len(self._serving)
        if not self._answerer.affords(backends.terms, promised + 1):
            return None
        try:
            request_hash = lnbtc.request_hash("POST", backends.terms.paid.url, ask.body)
            invoice = backends.node.invoice(backends.terms.sats, request_hash, ask.question)
        except Transient as error:
            health.record(journal, "lightning", str(error))
            return None
        health.record(journal, "lightning", None)
        sales.offer(journal, invoice)
        return invoice

    def sell(self, ask: Ask, credential: PaymentCredential) -> Sale:
        sale = self._admit(ask, credential)
        if sale and sale.answer:
            return sale
        if not self._slots.acquire(timeout=MAX_WAIT):
            raise busy()
        self._serving.add(credential.claim)
        try:
            backends = self.backends()
            if not (sale and sale.receipt):
                assert isinstance(credential.shown, usdc.Transfer)
                sale = self._collect(backends, ask, credential.shown, sale)
            answer = self._answerer.answer(backends.terms, sale, ask.query)
        finally:
            self._serving.discard(credential.claim)
            self._slots.release()
        with suppress(Transient):
            self.rt.node.gate()  # so that a standby repeats the answer and not the call. The buyer gets it either way.
        return replace(sale, answer=answer)

    def _admit(self, ask: Ask, credential: PaymentCredential) -> Sale | None:
        """The payment's sale, if it has one by now. Lightning money has moved already, so it is claimed at once."""
        sale = sales.find(self.rt.journal, credential.claim)
        if sale is None and not isinstance(credential.shown, usdc.Transfer):
            self._redeem(ask, credential, credential.shown)
            return sales.find(self.rt.journal, credential.claim)
        if sale and (sale.proof, sale.question) != (credential.digest, ask.question):
            raise Declined(402, "duplicate_settlement")
        return sale

    def _redeem(self, ask: Ask, credential: PaymentCredential, shown: l402.Credential | PaymentPayload) -> None:
        """Redeem a payment, even while sales are stopped, so that it does not expire unclaimed."""
        rt = self.rt
        invoice = sales.offered(rt.journal, credential.digest)
        if isinstance(shown, l402.Credential):
            invoice = l402.verify(shown, invoice, ask.question)
        else:
            actual = lnbtc.request_hash("POST", rt.settings.paid.url, ask.body)
            invoice = lnbtc.verify(shown.accepted, invoice, actual, time.time())
        gross = sats_in_usd(rt.settings.paid, invoice.sats)
        payment = Payment(credential.claim, "lightning", ask.question, credential.digest, None, invoice.sats, gross)
        sales.redeem(rt.journal, invoice, payment, lnbtc.receipt(invoice), rt.today())
        self._offers.give_back(ask.client)

    def _collect(self, backends: PaymentBackends, ask: Ask, transfer: usdc.Transfer, earlier: Sale | None) -> Sale:
        """A transfer is an outside effect: its intent is durable first. `earlier` is one whose outcome was lost."""
        journal, facilitator, sale = self.rt.journal, backends.facilitator, earlier
        if facilitator is None:
            raise Declined(402, "unsupported_network")
        if not earlier:
            facilitator.match(transfer)
            self._answerer.require_open(backends.terms, len(self._serving))
        self._checks.take(ask.client, backends.terms.paid.unpaid_per_minute + backends.terms.paid.concurrency)
        try:
            if sale is None:
                # After a lost outcome, a used nonce counts as paid. That holds only if it was unused just before.
                facilitator.verify(transfer)
                amount = backends.terms.micro_usd
                payment = Payment(
                    transfer.claim, "usdc", ask.question, transfer.proof, transfer.payer, amount, amount / 1e6
                )
                sale = sales.claim(journal, payment)
            self._gate()
            receipt = facilitator.settle(transfer, again=bool(earlier))
        except Declined:
            if sale and not earlier:
                sales.drop(journal, sale)
            raise
        except Transient as error:
            health.record(journal, "facilitator", str(error))
            raise Declined(503, "The payment is not confirmed. Send the same one again; it moves once.", 5) from None
        sales.settle(journal, sale, receipt, self.rt.today())
        health.record(journal, "facilitator", None)
        self._checks.give_back(ask.client)
        self._offers.give_back(ask.client)
        return replace(sale, receipt=receipt)

    def _gate(self) -> None:
        try:
            self.rt.node.gate()
        except Transient:
            raise Declined(503, "Not selling at the moment", 10) from None
