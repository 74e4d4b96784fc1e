"""What an engine must do. The store holds the truth about a run; an engine only moves it on."""

from typing import Protocol

from fanfold.orchestration.records import Run


class Engine(Protocol):
    @property
    def driver(self) -> str | None:
        """This process's name, if it runs activities itself. A run stored with it is claimed."""

    async def drive(self, run: Run) -> None:
        """See that an active run is moving. Cheap when it is: whoever waits calls it often."""

    async def notify(self, run: Run) -> None:
        """The run's record has changed: it was stopped, or has a new answer."""

    async def close(self) -> None:
        """Let go. Active runs stay active, for the next process to take over."""
