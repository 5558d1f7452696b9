"""What Conway knows of Ollama."""

from conway.models.types import Provider

PROVIDER = Provider(
    "Ollama",
    protocol="compatible",
    key="OLLAMA_API_KEY",
    url_variable="OLLAMA_BASE_URL",
    default_url="http://127.0.0.1:11434/v1",
    domain="ollama.com",
    where="`ollama serve`, with a model that can call tools",
    is_free=True,
    cloud_names=r"(?i)[:-]cloud$",
    check_server="conway.models.ollama.context:check",
)
