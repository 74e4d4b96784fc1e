"""Running a plan: what is stored, what runs when, and where it runs."""
