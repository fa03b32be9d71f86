"""The keys under `request` and `load`."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from perfgate.config.values import Rate, RepoPath, Section, Word

MAX_CLIENTS = 1024


def _path_on_the_server(path: str) -> str:
    if not path.startswith("/") or not path.isprintable():
        fix = "Write it like /health, as perfgate chooses the address"
        raise ValueError(f"'{path}' is not a path on the server. {fix}")
    return path


def _one_or_more(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


UrlPath = Annotated[str, AfterValidator(_path_on_the_server)]
Clients = Annotated[int, Field(ge=1, le=MAX_CLIENTS)]
ArrivalRate = Annotated[Rate, Field(gt=0)]


class Request(Section):
    path: UrlPath = "/"
    method: Annotated[str, Field(pattern="^[A-Za-z]+$")] | None = None
    """POST if there is a body, and else GET."""
    headers: dict[str, Word] = {}
    body: Any = Field(default=None, alias="json")
    """A body to send as JSON."""
    file: RepoPath | None = None
    """A file whose bytes are the body."""

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        if self.file and self.body is not None:
            raise ValueError("give `json` or `file`, not both")
        return self


def labels_of(requests: list[Request]) -> list[str]:
    """Names each request of a list by its path, with a number if others differ elsewhere. One alone needs none."""
    labels = []
    for request in requests:
        same_path = [other.model_dump_json() for other in requests if other.path == request.path]
        number = list(dict.fromkeys(same_path)).index(request.model_dump_json()) + 1
        labels.append(f"{request.path} #{number}" if number > 1 else request.path)
    return labels if len(set(labels)) > 1 else []


Requests = Annotated[list[Request], BeforeValidator(_one_or_more, json_schema_input_type=Request | list[Request])]


class Load(Section):
    clients: Clients | Annotated[list[Clients], Field(min_length=1)] | None = None
    """How many clients each send a request as soon as their last is answered. A list makes one case for each."""
    rate: ArrivalRate | Annotated[list[ArrivalRate], Field(min_length=1)] | None = None
    """How often requests arrive, whether or not earlier ones were answered. A list makes one case for each."""

    @model_validator(mode="after")
    def _one_loop(self) -> Self:
        if (self.clients is None) == (self.rate is None):
            raise ValueError("give exactly one of clients and rate")
        return self

    @property
    def is_swept(self) -> bool:
        return isinstance(self.clients or self.rate, list)

    @property
    def levels(self) -> list[dict[str, int | float]]:
        """Each load, as in {"clients": 8} or {"rate": 2.5}."""
        values = dict.fromkeys(float(f"{each:.6g}") for each in _one_or_more(self.clients or self.rate))
        return [{"clients" if self.clients else "rate": int(each) if each.is_integer() else each} for each in values]
