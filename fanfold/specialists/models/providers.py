"""Which provider the environment names, and how to reach it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

from fanfold.errors import Invalid, Problem, suggest
from fanfold.logs import conceal
from fanfold.specialists.identity import Identity

CHOICE = "AZURE_FUNCTIONS_AGENTS_PROVIDER"
SELECTORS = {
    "azure_openai": ("AZURE_OPENAI_ENDPOINT",),
    "foundry": ("FOUNDRY_PROJECT_ENDPOINT",),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
}
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    url: str
    headers: Mapping[str, str] = field(repr=False)
    identity: Identity | None = None
    api_version: str | None = None
    """Selects Azure's older routes, which name the deployment in the path."""


def configured(env: Mapping[str, str]) -> list[str]:
    """The providers whose variables are set, the preferred one first."""
    return [
        provider
        for provider, variables in SELECTORS.items()
        if any(env.get(variable, "").strip() for variable in variables)
    ]


def chosen(env: Mapping[str, str]) -> str:
    """The provider's name, not yet checked. Empty if the settings name none."""
    return env.get(CHOICE, "").strip().lower() or next(iter(configured(env)), "")


def choose(environment: Mapping[str, str]) -> Provider:
    """Raises Invalid, naming the variables to set. Touches no network."""
    env = {name: value.strip() for name, value in environment.items() if value.strip()}
    if not (name := chosen(env)):
        raise _invalid(
            "environment",
            "no model provider is configured; set OPENAI_API_KEY, OPENAI_BASE_URL (any compatible "
            "server), AZURE_OPENAI_ENDPOINT or FOUNDRY_PROJECT_ENDPOINT, here or in .env",
        )
    if name not in SELECTORS:
        raise _invalid(CHOICE, f"{name!r} is not a provider; {suggest(name, SELECTORS)}")
    if name not in (ready := configured(env)):
        other = f"; set {CHOICE}={ready[0]} to use the one that is set up" if ready else ""
        raise _invalid(CHOICE, f"{name} needs {' or '.join(SELECTORS[name])}{other}")

    if name == "openai":
        env.setdefault("OPENAI_BASE_URL", "https://api.openai.com/v1")
        headers = {header: env[key] for header, key in _OPENAI_HEADERS.items() if key in env}
        if key := _key(env, "OPENAI_API_KEY"):
            headers["Authorization"] = f"Bearer {key}"
        return Provider(name, _url(env, "OPENAI_BASE_URL"), headers)
    root = _url(env, SELECTORS[name][0]).removesuffix("/v1").removesuffix("/openai")
    if name == "foundry":
        return Provider(name, f"{root}/openai/v1", {}, _identity("https://ai.azure.com", env))
    key = _key(env, "AZURE_OPENAI_API_KEY")
    headers = {"api-key": key} if key else {}
    identity = None if key else _identity("https://cognitiveservices.azure.com", env)
    version = env.get("AZURE_OPENAI_API_VERSION", "v1")
    if version[0].isdigit():
        return Provider(name, f"{root}/openai", headers, identity, version)
    return Provider(name, f"{root}/openai/v1", headers, identity)


def _url(env: Mapping[str, str], variable: str) -> str:
    try:
        parts = urlsplit(env[variable])
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return env[variable].rstrip("/")
    except ValueError:
        pass
    raise _invalid(variable, "must be a URL that starts with https:// or http://")


def _key(env: Mapping[str, str], variable: str) -> str:
    key = env.get(variable, "")
    conceal(key)
    if not (key.isascii() and key.isprintable()):
        raise _invalid(variable, "holds a character that no key has; copy it again")
    return key


def _identity(resource: str, env: Mapping[str, str]) -> Identity:
    if not (find_spec("azure") and find_spec("azure.identity")):
        raise _invalid("environment", "signing in to Azure needs Fanfold's azure extra")
    return Identity(f"{resource}/.default", env)


def _invalid(where: str, message: str) -> Invalid:
    return Invalid(Problem("provider_not_configured", where, message))
