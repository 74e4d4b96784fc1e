"""SQL over JSON values. A model may have written it, so it runs in a process of its own."""
