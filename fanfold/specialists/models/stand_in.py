"""A server that answers in the place of every hosted model, as a `ScriptedModel` does.

A model that it stands in for keeps its own limits and prices.
"""

from collections.abc import Mapping

from fanfold.specialists.catalog import Model
from fanfold.specialists.models import providers

SETTING = "FANFOLD_SCRIPTED_MODEL"


def answers_for(model: Model, env: Mapping[str, str]) -> bool:
    """It does for all but a model that is served elsewhere on this machine."""
    url, own = env.get(SETTING, "").strip(), providers.seller(model, env).url
    return bool(url) and (own == url or not providers.is_local(own))


def endpoint(model: Model, env: Mapping[str, str]) -> providers.Endpoint:
    # The default provider's own variables point at it, and they say which API to speak.
    is_elsewhere = providers.seller(model, env).url != env.get(SETTING, "").strip()
    if (model.provider or model.base_url) and is_elsewhere and answers_for(model, env):
        return providers.Endpoint("openai", {"chat": env[SETTING].strip()}, {})
    return providers.endpoint(model, env)
