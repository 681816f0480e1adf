"""The type of a function that takes `return_info`."""

from collections.abc import Callable
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, cast, overload

from jaxsolve._core._status import Info

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result", covariant=True)


class Reporting(Protocol[_Arguments, _Result]):
    @overload
    def __call__(
        self, *args: Any, return_info: Literal[True], **kwargs: Any
    ) -> tuple[_Result, Info]: ...
    @overload
    def __call__(self, *args: Any, return_info: Literal[False], **kwargs: Any) -> _Result: ...
    @overload
    def __call__(
        self, *args: Any, return_info: bool, **kwargs: Any
    ) -> _Result | tuple[_Result, Info]: ...
    @overload
    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result: ...


class ReportingWith(Protocol[_Result]):
    def __call__(
        self, function: Callable[_Arguments, Any], /
    ) -> Reporting[_Arguments, _Result]: ...


def reporting(result: type[_Result]) -> ReportingWith[_Result]:
    """Tell type checkers that a function returns `result`, with an `Info` if it is asked to."""
    return cast(ReportingWith[_Result], lambda function: function)
