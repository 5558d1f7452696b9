"""What Conway knows of OpenAI."""

from conway.models.types import Provider

PROVIDER = Provider(
    "OpenAI",
    protocol="openai",
    key="OPENAI_API_KEY",
    url_variable="OPENAI_BASE_URL",
    default_url="https://api.openai.com/v1",
    domain="api.openai.com",
    where="an API key from https://platform.openai.com/api-keys",
    bare_names=r"gpt-\d|o\d(-|$)",
    act="openai/gpt-6-sol",
    judge="openai/gpt-6-luna",
    transcriber="openai/gpt-transcribe",
    price_list="openai",
    bills_cache_writes=True,
    max_searches=2,
)
