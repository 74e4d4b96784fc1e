"""An engine carries out a scheduler's commands, in this process or on many machines."""
