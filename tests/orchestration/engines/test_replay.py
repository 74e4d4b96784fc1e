"""Histories recorded earlier must still replay, or an upgrade would suspend the runs in flight."""

import json
import logging

import pytest
from durabletask.internal.orchestrator_service_pb2 import HistoryEvent
from durabletask.serialization import JsonDataConverter
from durabletask.worker import _OrchestrationExecutor, _Registry
from google.protobuf.json_format import Parse
from msgspec import convert

from fanfold.orchestration.engines.distributed.messages import Assignment
from fanfold.orchestration.engines.durable.orchestrator import fanfold_run
from tests.orchestration.engines.record import HISTORIES

# Each action, the event that records it, and the field in which the two must agree.
EFFECTS = [
    ("scheduleTask", "taskScheduled", "input"),
    ("createSubOrchestration", "subOrchestrationInstanceCreated", "input"),
    ("createTimer", "timerCreated", "fireAt"),
    ("sendEvent", "eventSent", "name"),
    ("completeOrchestration", "executionCompleted", "result"),
]


def read(text):
    """A job may have gained fields since it was recorded, as long as they have defaults."""
    value = json.loads(text)
    return convert(value, Assignment) if isinstance(value, dict) and "job" in value else value


def effects(messages, column):
    found = []
    for message in messages:
        for effect in EFFECTS:
            if message.HasField(effect[column]):
                value = getattr(getattr(message, effect[column]), effect[2])
                found.append(read(value.value) if hasattr(value, "value") else value)
    return found


@pytest.mark.parametrize("file", sorted(HISTORIES.glob("*.jsonl")), ids=lambda file: file.stem)
def test_a_recorded_history_leads_to_the_same_actions(file):
    events = [Parse(line, HistoryEvent()) for line in file.read_text().splitlines()]
    instance = events[1].executionStarted.orchestrationInstance.instanceId
    registry = _Registry()
    registry.add_orchestrator(fanfold_run)
    starts = [at for at, event in enumerate(events) if event.HasField("orchestratorStarted")]
    assert len(starts) > 2
    for start, stop in zip(starts, [*starts[1:], len(events)], strict=True):
        episode = events[start:stop]
        arrived = [event for event in episode if not effects([event], 1)]
        executor = _OrchestrationExecutor(registry, logging.getLogger(), JsonDataConverter())
        actions = executor.execute(instance, events[:start], arrived).actions
        assert effects(actions, 0) == effects(episode, 1)
