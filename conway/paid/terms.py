"""What is sold and for how much. It loads no payment library, so `conway up` can check it first."""

import importlib.util
import math
import re
from dataclasses import dataclass
from decimal import Decimal

from conway.agent.types import Prompt
from conway.errors import ConwayError
from conway.models import prices
from conway.models.call import candidates
from conway.models.types import Request
from conway.runtime import Runtime
from conway.settings.paid import Paid

PATH = "/api/ask"
ATTEMPTS = 2  # model calls that one payment may be billed for
NODE_KEYS = {"lnd": "LND_MACAROON", "phoenixd": "PHOENIXD_PASSWORD", "lnbits": "LNBITS_API_KEY"}


@dataclass(frozen=True)
class Terms:
    paid: Paid
    model: str
    worst_usd: float  # the most that one model call can cost
    micro_usd: int
    sats: int

    @property
    def origin(self) -> str:
        return self.paid.public_url or f"http://127.0.0.1:{self.paid.port}"

    @property
    def url(self) -> str:
        return self.origin + PATH


def sats_in_usd(paid: Paid, sats: int) -> float:
    return sats * paid.btc_usd / 1e8


def model_request(paid: Paid, query: str) -> Request:
    """All that the model gets: no tools, no history, nothing of the owner's."""
    system = f"Answer the question directly, in at most {paid.max_tokens // 2} words."
    return Request(Prompt(system, [], query), paid.max_tokens)


def terms(rt: Runtime) -> Terms:
    """Raises ConwayError if Conway cannot sell as it is set up, or could do so at a loss."""
    paid = rt.settings.paid
    if not all(map(importlib.util.find_spec, ("x402", "bolt11"))):
        raise ConwayError("[paid] is set up, but its libraries are missing: install Conway with the extra `paid`")
    if paid.pay_to and not re.fullmatch(r"0x[0-9a-fA-F]{40}", paid.pay_to):
        raise ConwayError("paid.pay_to is not an address: it has 0x and 40 hex digits")
    if paid.node and not rt.secrets.get(name := NODE_KEYS[paid.node]):
        raise ConwayError(f"paid.node is {paid.node}, which needs a key: run `conway secret set {name}`")
    model = candidates(rt, "judge", paid.model)[0]
    worst = prices.worst_case(rt.settings.models, model, model_request(paid, "x" * paid.max_query_bytes))
    micro_usd = math.ceil(Decimal(str(paid.price_usd)) * 10**6)
    sats = paid.price_sats or math.ceil(micro_usd * 100 / paid.btc_usd)
    offers = {"price_usd": paid.pay_to and paid.price_usd, "price_sats": paid.node and sats_in_usd(paid, sats)}
    for name, usd in offers.items():
        if usd and usd <= worst:
            raise ConwayError(
                f"paid.{name} brings in ${usd:.6f} a call, but an answer from {model} can cost ${worst:.6f}. "
                "Raise the price, lower paid.max_tokens or paid.max_query_bytes, or choose a cheaper paid.model."
            )
    return Terms(paid, model, worst, micro_usd, sats)
