"""What Conway knows of Claude before it calls it."""

from conway.models.types import Provider

PROVIDER = Provider(
    "Claude",
    aliases=("anthropic",),
    protocol="claude",
    key="ANTHROPIC_API_KEY",
    url_variable="ANTHROPIC_BASE_URL",
    workspace="ANTHROPIC_WORKSPACE_ID",
    where="an API key from https://console.anthropic.com/settings/keys, made for one workspace",
    bare_names="claude",
    act="claude-sonnet-5-5",
    judge="claude-haiku-5-5",
    price_list="anthropic",
    bills_cache_writes=True,
    max_searches=2,
    serves_local=True,
)
