"""A Durable Task Scheduler connection string, read without importing the SDK."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fanfold.errors import Invalid, Problem, suggest

SETTING = "DURABLE_TASK_SCHEDULER_CONNECTION_STRING"
EXAMPLE = "Endpoint=http://localhost:8080;TaskHub=default;Authentication=None"

# Each value of `Authentication`: its class in azure.identity, and its name for `ClientID`.
CREDENTIALS = {
    "DefaultAzure": ("DefaultAzureCredential", "managed_identity_client_id"),
    "ManagedIdentity": ("ManagedIdentityCredential", "client_id"),
    "WorkloadIdentity": ("WorkloadIdentityCredential", "client_id"),
    "Environment": ("EnvironmentCredential", None),
    "AzureCLI": ("AzureCliCredential", None),
    "AzurePowerShell": ("AzurePowerShellCredential", None),
}


@dataclass(frozen=True, slots=True)
class Settings:
    endpoint: str
    hub: str
    authentication: str
    client_id: str | None

    @classmethod
    def of(cls, env: Mapping[str, str]) -> Self:
        if not env.get(SETTING, "").strip():
            raise _mistake(f"the durable engine needs it, as in {EXAMPLE}")
        pairs = (part.partition("=") for part in env[SETTING].split(";"))
        parts = {key.strip().lower(): value.strip() for key, _, value in pairs}
        for key in ("Endpoint", "TaskHub", "Authentication"):
            if not parts.get(key.lower()):
                raise _mistake(f"has no {key}; write it as in {EXAMPLE}")
        endpoint, method = parts["endpoint"].rstrip("/"), parts["authentication"]
        known = {name.lower(): name for name in (*CREDENTIALS, "None")}
        if not (authentication := known.get(method.lower())):
            raise _mistake(f"has an unknown Authentication; {suggest(method, known.values())}")
        if authentication != "None" and endpoint.lower().startswith(("http://", "grpc://")):
            raise _mistake("would send a token unencrypted; use https, or Authentication=None")
        return cls(endpoint, parts["taskhub"], authentication, parts.get("clientid"))


def _mistake(message: str) -> Invalid:
    return Invalid(Problem("setting_invalid", SETTING, message))
