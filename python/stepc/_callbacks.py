"""Lets the library call a custom operation, and brings its exceptions back to the caller."""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native as native
from ._custom import CustomOp
from .errors import InputError

_SIGNALS = tuple(signal.valid_signals())
_FAILED = 1


def _view(described: native.Tensor) -> Tensor:
    dtype = getattr(torch, native.DTYPES[described.dtype])
    memory = (ctypes.c_char * (described.count * dtype.itemsize)).from_address(described.data)
    return torch.frombuffer(memory, dtype=dtype).view(described.sizes[: described.rank])


def _views_or_none(described: Sequence[native.Tensor]) -> list[Tensor | None]:
    return [_view(x) if x.data else None for x in described]


class Callbacks:
    """Of one graph. ctypes would print an exception that leaves a callback, and go on.

    That includes one from a signal's handler, which Python may run on the way in or out. So
    handlers run only where their exceptions are caught, and otherwise wait.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self._error: BaseException | None = None
        self._is_inside = False
        self._waiting: list[Callable[[], object]] = []

    def describe(
        self, op: CustomOp, input_count: int, types: Sequence[native.Type]
    ) -> native.CustomOp:
        """The result must outlive every step that is compiled with it."""
        self.names.append(op.name)

        def shape(_: Any, outputs: Any) -> None:
            for index, declared in enumerate(types):
                outputs[index] = declared

        def tensors(call: Any) -> tuple[list[Tensor], list[Tensor]]:
            return [*map(_view, call.inputs[:input_count])], [
                *map(_view, call.outputs[: len(types)])
            ]

        def gradient(call: Any) -> None:
            op.run_gradient(
                *tensors(call[0]),
                _views_or_none(call[0].output_gradients[: len(types)]),
                _views_or_none(call[0].input_gradients[:input_count]),
            )

        return native.CustomOp(
            name=op.name.encode(),
            input_count=input_count,
            output_count=len(types),
            shape=native.ShapeRule(self._caught(shape)),
            forward=native.Callback(self._caught(lambda call: op.run_forward(*tensors(call[0])))),
            gradient=native.Callback(self._caught(gradient)) if op.gradient else native.Callback(),
            constant_inputs=sum(1 << index for index in op.constant_inputs),
            constant_outputs=sum(1 << index for index in op.constant_outputs),
        )

    def _caught(self, work: Callable[..., None]) -> Callable[..., int]:
        def callback(_: Any, *arguments: Any) -> int:
            try:
                try:
                    self._is_inside = True
                    self._handle_signals()
                    work(*arguments[:-1])
                finally:
                    self._is_inside = False
            except BaseException as error:
                self._error = self._error or error
                return _FAILED
            return 0

        return callback

    def _handle_signals(self) -> None:
        while self._waiting:
            self._waiting.pop(0)()

    def _patient(self, handler: Callable[..., Any]) -> Callable[..., None]:
        def handle(*arguments: Any) -> None:
            self._waiting.append(lambda: handler(*arguments))
            if self._is_inside:
                self._handle_signals()

        return handle

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """Goes around each call of the library that may call back."""
        if self._is_inside:
            raise InputError("a custom operation cannot use the step that is running it")
        has_signals = self.names and threading.current_thread() is threading.main_thread()
        self._error = None
        try:
            with contextlib.ExitStack() as restorers:
                for number in _SIGNALS if has_signals else ():
                    if callable(handler := signal.getsignal(number)):
                        restorers.callback(signal.signal, number, handler)
                        signal.signal(number, self._patient(handler))
                try:
                    yield
                except Exception:
                    if self._error is None:
                        raise
            if self._error is not None:
                raise self._error
        finally:
            self._error = None
            self._handle_signals()
