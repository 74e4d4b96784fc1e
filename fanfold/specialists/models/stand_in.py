"""A server that answers in the place of every hosted model, as a `ScriptedModel` does.

A model that it stands in for keeps its own limits and prices.
"""

from collections.abc import Mapping

from fanfold.specialists.catalog import Model
from fanfold.specialists.models import providers

SETTING = "FANFOLD_SCRIPTED_MODEL"


def endpoint(model: Model, env: Mapping[str, str]) -> providers.Endpoint:
    """The stand-in's, unless there is none, or the model is local or at the default provider."""
    url = env.get(SETTING, "").strip()
    is_elsewhere = model.provider or model.base_url
    if url and is_elsewhere and not providers.is_local(providers.seller(model, env).url):
        return providers.Endpoint("openai", {"chat": url}, {})
    return providers.endpoint(model, env)
