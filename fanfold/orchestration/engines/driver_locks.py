"""A process that drives runs holds a file lock while it lives, so its death is known at once."""

from pathlib import Path

from filelock import FileLock, Timeout


def lock_of(home: Path, driver: str) -> FileLock:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / "drivers").mkdir(mode=0o700, exist_ok=True)
    return FileLock(home / "drivers" / driver, mode=0o600, blocking=False, thread_local=False)


def alive(home: Path, driver: str) -> bool:
    file = home / "drivers" / driver
    if not file.exists():
        return False
    try:
        with lock_of(home, driver):
            pass
    except Timeout:
        return True
    file.unlink(missing_ok=True)
    return False
