"""Where runs, chats, queues and timers are kept."""
