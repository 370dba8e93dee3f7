"""What the package raises. Each error survives pickling, so it can leave a worker process."""


class Error(Exception):
    """`code` is the name of the gRPC status that fits, such as "NOT_FOUND"."""

    def __init__(self, message: str, code: str = "INVALID_ARGUMENT") -> None:
        super().__init__(message)
        self.code = code


class InputError(Error, ValueError):
    """One input cannot be used. `index` is its place, from 0, among all that the caller gave."""

    def __init__(self, index: int, predicate: str, code: str = "INVALID_ARGUMENT") -> None:
        """`predicate` is what follows "input 3" in the message: " is empty" or ": a reason"."""
        super().__init__(f"input {index}{predicate}", code)
        self.index = index
        self.predicate = predicate

    def __reduce__(self) -> tuple[type, tuple[int, str, str]]:
        return type(self), (self.index, self.predicate, self.code)


class UnavailableError(Error):
    """The server could not be reached, or stayed full, for longer than the client's patience."""


class JobError(Error):
    """A bulk job's input or folder cannot be used."""
