"""The one error that means "your input is wrong", as opposed to a failed proof or our bug."""

from os import PathLike


class InputError(Exception):
    """Bad input: says which file (or port, or option), where in it, and what to do."""

    def __init__(
        self, path: str | PathLike[str], problem: str, remedy: str = "", place: str = ""
    ) -> None:
        super().__init__(path, problem, remedy, place)
        self.path = str(path)
        self.problem = problem
        self.remedy = remedy
        self.place = place

    def __str__(self) -> str:
        where = f"{self.path}, {self.place}" if self.place else self.path
        return f"{where}: {self.problem.rstrip('.')}.\n{self.remedy}".rstrip()
