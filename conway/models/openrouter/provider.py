"""What Conway knows of OpenRouter."""

from conway.models.types import Provider

PROVIDER = Provider(
    "OpenRouter",
    protocol="openrouter",
    key="OPENROUTER_API_KEY",
    url_variable="OPENROUTER_BASE_URL",
    default_url="https://openrouter.ai/api/v1",
    domain="openrouter.ai",
    where="an API key from https://openrouter.ai/settings/keys",
    act="openrouter/anthropic/claude-sonnet-5.5",
    judge="openrouter/anthropic/claude-haiku-5.5",
    price_list="openrouter",
    bills_cache_writes=True,
    price_margin=1.5,
    max_searches=2,
)
