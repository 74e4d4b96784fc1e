"""What only a task hub's history holds. As in `distributed.messages`, it is a stored format."""

from msgspec import Struct

from fanfold.orchestration.engines.distributed.messages import Ticket
from fanfold.orchestration.records import Graph
from fanfold.orchestration.scheduler.partitions import Partition

VERSION = 2


class OrchestratorInput(Struct, frozen=True, omit_defaults=True):
    """The orchestrator's input: a whole run, or a partition and the maps that it carries."""

    ticket: Ticket
    partition: Partition | None = None
    graph: Graph = ()
    version: int = 1
    """The format of its history."""
