"""What an engine must do. The store holds the truth about a run; an engine only moves it on."""

from typing import TYPE_CHECKING, Protocol

from fanfold.orchestration.records import Run

if TYPE_CHECKING:
    from fanfold.orchestration.activities.dispatch import Activities
    from fanfold.policy.expand import ExpandedPlan


class Engine(Protocol):
    """`activities` are those of this process. An engine with workers uses theirs instead."""

    @property
    def driver(self) -> str | None:
        """What to store as `Run.driver`, so that no other process takes a new run over."""

    def admit(self, plan: "ExpandedPlan", activities: "Activities") -> None:
        """Raise Invalid if this engine could not run the plan."""

    async def drive(self, run: Run, activities: "Activities") -> None:
        """See that an active run is moving. Whoever waits calls it often, so it must be cheap."""

    def unclaimed(self, run: Run) -> bool:
        """Whether `drive` has found that the run still waits for a worker."""

    async def notify(self, run: Run) -> None:
        """The run's record has changed: it was stopped, or has a new answer."""

    async def close(self) -> None:
        """Let go. Active runs stay active, for the next process to take over."""
