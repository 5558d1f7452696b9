"""x402's `exact` scheme on Lightning. The `x402` package has none, so Conway is its own facilitator."""

import json
import re
from typing import Any

from x402.schemas import PaymentPayload, PaymentRequirements

from conway.paid.request import Declined, digest
from conway.paid.sales import Invoice
from conway.paid.terms import TIMEOUT

NETWORKS = {"bc": "lnbtc:000000000019d6689c085ae165831e93", "tb": "lnbtc:000000000933ea01ad0ee984209779ba"}
SKEW = 60  # seconds by which two clocks may differ


def request_hash(method: str, url: str, body: bytes) -> str:
    """Hash what a request buys.

    No header is bound, as none changes what is bought. For ASCII strings, this JSON is RFC 8785's.
    """
    binding = {"domain": "x402:exact:lnbtc:bolt11:http:1", "method": method, "url": url, "bodyHash": digest(body)}
    return digest(json.dumps({**binding, "headers": []}, sort_keys=True, separators=(",", ":")).encode())


def network(invoice: Invoice) -> str:
    return NETWORKS.get(invoice.currency, f"lnbtc:{invoice.currency}")


def requirements(invoice: Invoice) -> PaymentRequirements:
    extra = {
        "assetTransferMethod": "bolt11",
        "paymentFlow": "upfront",
        "requestHash": invoice.request_hash,
        "requestBindingProfile": "http:1",
        "requestBindingParams": {"headers": []},
        "invoice": invoice.bolt11,
    }
    return PaymentRequirements(
        scheme="exact", network=network(invoice), asset="BTC", amount=str(invoice.sats * 1000), pay_to=invoice.payee,
        max_timeout_seconds=TIMEOUT, extra=extra,
    )  # fmt: skip


def receipt(invoice: Invoice) -> dict[str, Any]:
    return {"success": True, "transaction": invoice.payment_hash, "network": network(invoice)}


def payment_hash(payment: PaymentPayload) -> str:
    preimage = payment.payload.get("preimage")
    if preimage is None:
        raise _invalid("preimage_missing")
    if not (isinstance(preimage, str) and re.fullmatch(r"[0-9a-f]*", preimage)):
        raise _invalid("preimage_malformed")
    if len(preimage) != 64:
        raise _invalid("preimage_length")
    return digest(bytes.fromhex(preimage))


def verify(accepted: PaymentRequirements, invoice: Invoice | None, actual_hash: str, now: float) -> Invoice:
    """Check a Lightning payment against `invoice`, the one that Conway issued for the preimage's hash.

    Trusting the node's signature instead would let any other user of a shared node write invoices to itself.
    """
    if invoice is None:
        raise _invalid("preimage_hash_mismatch")
    ours, extra = requirements(invoice), {"assetTransferMethod": "bolt11", **accepted.extra}
    if accepted.scheme != ours.scheme:
        raise Declined(402, "unsupported_scheme")
    if accepted.network != ours.network:
        raise Declined(402, "network_mismatch")
    binding = [extra.get(name) for name in ("requestHash", "requestBindingProfile", "requestBindingParams")]
    for reason, holds in (
        ("asset", accepted.asset == ours.asset),
        ("amount_mismatch", accepted.amount == ours.amount),
        ("pay_to_mismatch", accepted.pay_to == ours.pay_to),
        ("max_timeout_mismatch", accepted.max_timeout_seconds == TIMEOUT),
        ("asset_transfer_method", extra["assetTransferMethod"] == "bolt11"),
        ("payment_flow", extra.get("paymentFlow") == "upfront"),
        ("request_binding", None not in binding),
        ("request_mismatch", binding == [actual_hash, "http:1", {"headers": []}]),
        ("invoice_missing", "invoice" in extra),
        ("preimage_hash_mismatch", str(extra.get("invoice")).lower() == invoice.bolt11),
        ("invoice_request_mismatch", invoice.request_hash == actual_hash),
        ("invoice_expired", now <= invoice.created_at + TIMEOUT + SKEW),
    ):
        if not holds:
            raise _invalid(reason)
    return invoice


def _invalid(reason: str) -> Declined:
    return Declined(402, f"invalid_exact_lnbtc_{reason}")
