"""Does the scheduler's jobs: reads inputs from the store, calls, and stores the result."""
