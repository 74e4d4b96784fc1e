"""Agent-framework workflows, each run as one node. Only an app that has one imports these."""
