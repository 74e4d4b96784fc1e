"""Where a model is served, through which API, and with which credential."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import NamedTuple
from urllib.parse import quote, urlsplit, urlunsplit
from urllib.request import getproxies, proxy_bypass

from fanfold.errors import Invalid, Problem, suggest
from fanfold.logs import conceal
from fanfold.specialists.catalog import Model

DEFAULT_MODEL = "gpt-6-luna"
CHOICES = ("FANFOLD_PROVIDER", "AZURE_FUNCTIONS_AGENTS_PROVIDER")
"""The second is what an app folder from Microsoft's runtime has."""
SELECTORS = {
    "azure_openai": ("AZURE_OPENAI_ENDPOINT",),
    "foundry": ("FOUNDRY_PROJECT_ENDPOINT",),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
}
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_OPENAI_MODEL = re.compile(r"(gpt-|o)\d")
_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn")
_OPENAI_SERVICE = re.compile(
    r"(.+\.)?api\.openai\.com|.+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)"
)
"""OpenAI's regional hosts and Azure's, which may also be given as any compatible server is."""


@dataclass(frozen=True, slots=True)
class _Provider:
    vendor: str
    """Its id in genai-prices."""
    url_variable: str
    default_url: str = ""
    key_variables: tuple[str, ...] = ()
    key_header: str = "api-key"
    scope: str = ""
    """What Azure is asked for a token for, when there is no key."""


_PROVIDERS = {
    "openai": _Provider(
        "openai",
        "OPENAI_BASE_URL",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "Authorization",
    ),
    "azure_openai": _Provider(
        "azure",
        "AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        scope="https://cognitiveservices.azure.com/.default",
    ),
    "foundry": _Provider(
        "azure", "FOUNDRY_PROJECT_ENDPOINT", scope="https://ai.azure.com/.default"
    ),
    "anthropic": _Provider(
        "anthropic",
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "x-api-key",
    ),
    "gemini": _Provider(
        "google",
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "x-goog-api-key",
    ),
}
KEY_VARIABLES = tuple(name for each in _PROVIDERS.values() for name in each.key_variables)


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: str
    apis: Mapping[str, str] = field(repr=False)
    """The base URL of each API. The second is used if the server refuses the first."""
    headers: Mapping[str, str] = field(repr=False)
    scope: str = ""
    """Set if requests carry an Azure token."""
    proxy: str | None = field(default=None, repr=False)
    official: bool = False
    """Whether it is the provider's own service, and not a server that imitates it."""
    shows_format: bool = False
    """Whether the model reads a response format. Other servers only hold its words to a grammar."""
    may_store: bool = False
    """Whether it is known to take Chat Completions' `store`. Other servers may refuse the field."""

    @property
    def default_cap(self) -> int | None:
        """Anthropic's API needs a cap. The framework's own, 1,024, would cut a report short."""
        return 16_000 if "anthropic" in self.apis else None


class Seller(NamedTuple):
    url: str
    """Empty if the settings here do not say where the model is served."""
    vendor: str | None = None
    """Whose prices apply if the URL is not a known service's."""


def configured(env: Mapping[str, str]) -> list[str]:
    """The providers whose variables are set, the preferred one first."""
    return [
        provider
        for provider, variables in SELECTORS.items()
        if any(env.get(variable, "").strip() for variable in variables)
    ]


def chosen(env: Mapping[str, str]) -> str:
    """The name of the app's default provider, not yet checked. Empty if the settings name none."""
    return env.get(choice(env), "").strip().lower() or next(iter(configured(env)), "")


def choice(env: Mapping[str, str]) -> str:
    """The variable that names the default provider."""
    return next((name for name in CHOICES if env.get(name, "").strip()), CHOICES[0])


def default_model(environment: Mapping[str, str]) -> str:
    env = _filled(environment)
    own = {"azure_openai": "AZURE_OPENAI_DEPLOYMENT", "foundry": "FOUNDRY_MODEL"}.get(chosen(env))
    variables = ("FANFOLD_MODEL", "AZURE_FUNCTIONS_AGENTS_MODEL", own)
    return next((env[name] for name in variables if name in env), DEFAULT_MODEL)


def endpoint(model: Model, environment: Mapping[str, str]) -> Endpoint:
    """Raises Invalid, naming the variables to set. Touches no network."""
    env = _filled(environment)
    name, url = _locate(model, env)
    provider, entry = _PROVIDERS[name], f"models.{model.alias}"
    if not url:
        raise _invalid(entry, f"{name} needs {provider.url_variable}, or a base_url")
    if not is_url(url):
        where = f"{entry}.base_url" if model.base_url else provider.url_variable
        raise _invalid(where, "must be a URL that starts with https:// or http://")
    if name in ("anthropic", "gemini") and not find_spec(f"agent_framework_{name}"):
        raise _invalid(entry, f"{name} needs Fanfold's {name} extra: install fanfold[{name}]")

    host = urlsplit(url).hostname or ""
    official = bool(provider.scope) or host == urlsplit(provider.default_url).hostname
    headers = _headers(model, provider, env, needs_key=official and not provider.scope)
    if name == "openai" and not model.base_url:
        headers |= {header: env[key] for header, key in _OPENAI_HEADERS.items() if key in env}
    # A token opens all of an identity's resources, so an entry cannot send it outside Azure.
    signs_in = (
        provider.scope and not headers and (not model.base_url or host.endswith(_AZURE_HOSTS))
    )
    if signs_in and not (find_spec("azure") and find_spec("azure.identity")):
        raise _invalid("environment", "signing in to Azure needs Fanfold's azure extra")
    apis = _apis(name, model, url, env, official)
    # Azure also serves open models, each on a server of its own.
    shows_format = official and bool(not provider.scope or _OPENAI_MODEL.match(model.name))
    scope = provider.scope if signs_in else ""
    may_store = official or bool(_OPENAI_SERVICE.fullmatch(host))
    return Endpoint(name, apis, headers, scope, _proxy(url), official, shows_format, may_store)


def seller(model: Model, environment: Mapping[str, str]) -> Seller:
    """Who bills for a model.

    Any server can answer to a hosted model's name. One that is given the vendor's own key is taken
    for a gateway to that vendor.
    """
    try:
        name, url = _locate(model, env := _filled(environment))
    except Invalid:
        return Seller("")
    provider = _PROVIDERS[name]
    has_key = _key_variable(model, provider, env) in env.keys() & provider.key_variables
    is_azure = provider.scope and not model.base_url
    return Seller(url, provider.vendor if has_key or is_azure else None)


def identify(name: str, url: str, entries: Iterable[Model], env: Mapping[str, str]) -> Model:
    """The model that the app's own client asks for by `name`, at `url`."""
    named = [each for each in entries if each.name == name] + [Model(name, name)]
    host = urlsplit(url).netloc
    for each in named:
        if host and urlsplit(seller(each, env).url).netloc == host:
            return each
    # An entry without a `base_url` gives its limits and prices to that model at any server.
    return replace(next(each for each in named if not each.base_url), base_url=url)


def _filled(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value.strip() for name, value in env.items() if value.strip()}


def _locate(model: Model, env: Mapping[str, str]) -> tuple[str, str]:
    """The provider's name and URL."""
    name = model.provider or ("openai" if model.base_url else _default(env))
    provider = _PROVIDERS[name]
    return name, model.base_url or env.get(provider.url_variable, provider.default_url)


def ignores_seed(model: Model, env: Mapping[str, str]) -> bool:
    try:
        return next(iter(endpoint(model, env).apis)) in ("responses", "anthropic")
    except Invalid:
        return False


def is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def is_local(url: str) -> bool:
    return is_url(url) and urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def _default(env: Mapping[str, str]) -> str:
    variable = choice(env)
    if not (name := chosen(env)):
        raise _invalid(
            "environment",
            "no model provider is configured; set OPENAI_API_KEY, OPENAI_BASE_URL (any compatible "
            "server), AZURE_OPENAI_ENDPOINT or FOUNDRY_PROJECT_ENDPOINT, here or in .env. "
            f"For Claude or Gemini, {_as_an_entry('anthropic')}",
        )
    if name in _PROVIDERS.keys() - SELECTORS.keys():
        raise _invalid(variable, f"{name} has no default model; {_as_an_entry(name)}")
    if name not in SELECTORS:
        raise _invalid(variable, f"{name!r} is not a provider; {suggest(name, SELECTORS)}")
    if name not in (ready := configured(env)):
        other = f"; set {variable}={ready[0]} to use the one that is set up" if ready else ""
        raise _invalid(variable, f"{name} needs {' or '.join(SELECTORS[name])}{other}")
    return name


def _as_an_entry(provider: str) -> str:
    entry = f"models: {{mine: {{provider: {provider}, model: NAME}}}}"
    return f"put `model: mine` and `{entry}` in agents.config.yaml"


def _key_variable(model: Model, provider: _Provider, env: Mapping[str, str]) -> str | None:
    """The variable that should hold the key. An entry with a `base_url` must name its own."""
    if model.api_key_env or model.base_url:
        return model.api_key_env
    return min(provider.key_variables, key=lambda name: name not in env, default=None)


def _headers(
    model: Model, provider: _Provider, env: Mapping[str, str], *, needs_key: bool
) -> dict[str, str]:
    """The header that carries the key."""
    if (variable := _key_variable(model, provider, env)) is None or variable not in env:
        if needs_key or model.api_key_env:
            wanted = f"set {variable}, here or in .env" if variable else "give api_key_env"
            raise _invalid(f"models.{model.alias}", f"this model has no key; {wanted}")
        return {}
    conceal(key := env[variable])
    if not (key.isascii() and key.isprintable()):
        raise _invalid(variable, "holds a character that no key has; copy it again")
    return {provider.key_header: f"Bearer {key}" if provider.key_header == "Authorization" else key}


def _apis(
    name: str, model: Model, url: str, env: Mapping[str, str], official: bool
) -> dict[str, str]:
    parts = urlsplit(url)

    def at(path: str, query: str = parts.query) -> str:
        return urlunsplit(parts._replace(path=path, query=query))

    root = parts.path.rstrip("/").removesuffix("/v1")
    if name in ("anthropic", "gemini"):
        return {name: at(root)}  # These SDKs add /v1 themselves.
    if name != "openai":
        root = root.removesuffix("/openai") + "/openai"
        url = at(f"{root}/v1")
    apis = dict.fromkeys(("responses", "chat") if official else ("chat", "responses"), url)
    version = env.get("AZURE_OPENAI_API_VERSION", "v1")
    if name == "azure_openai" and version[0].isdigit() and not model.base_url:
        # A date selects Azure's older routes. Few of them have the Responses API; v1 always does.
        dated = at(f"{root}/deployments/{quote(model.name, safe='')}", f"api-version={version}")
        apis = {"chat": dated, "responses": url}
    return {model.api: apis[model.api]} if model.api else apis


def _proxy(url: str) -> str | None:
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or is_local(url) or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    if proxy.startswith("socks"):
        way_out = f"set {parts.scheme.upper()}_PROXY to an HTTP proxy, or add the host to NO_PROXY"
        raise _invalid("environment", f"a SOCKS proxy is not supported; {way_out}")
    return proxy if "://" in proxy else f"http://{proxy}"


def _invalid(where: str, message: str) -> Invalid:
    return Invalid(Problem("provider_not_configured", where, message))
