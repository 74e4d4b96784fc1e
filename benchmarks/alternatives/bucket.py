"""A limit on requests: a token bucket that holds one second's calls."""

import time


class Bucket:
    def __init__(self, a_second):
        self.a_second = self.allowance = a_second
        self.refilled = time.monotonic()

    def take(self):
        now = time.monotonic()
        self.allowance = min(self.a_second, self.allowance + (now - self.refilled) * self.a_second)
        self.refilled = now
        if taken := self.allowance >= 1:
            self.allowance -= 1
        return taken
