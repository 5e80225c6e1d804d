"""The exception for invalid input, and helpers that format error messages."""


class Refused(ValueError):
    """Raised for invalid input. The message is one line that names the cause and the fix."""


def format_error(error: BaseException) -> str:
    """Return `error` as one truncated line, prefixed with its type unless it is `Refused`."""
    text = " ".join(str(error).split())[:400]
    return text if isinstance(error, Refused) else f"{type(error).__name__}: {text}"


def convert_exit_to_error(raised: Exception | SystemExit) -> Exception:
    """Wrap a `SystemExit` from user code, so that it fails one run instead of ending the sweep."""
    if isinstance(raised, Exception):
        return raised
    error = RuntimeError(f"its code called sys.exit({raised.code!r})")
    error.__cause__ = raised
    return error


def pluralize(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
