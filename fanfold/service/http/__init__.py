"""The HTTP API and the page."""

from fanfold.service.http.access import Access, Keys
from fanfold.service.http.api import create_api

__all__ = ["Access", "Keys", "create_api"]
