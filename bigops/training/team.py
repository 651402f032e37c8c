"""The replicas of one job, and what they exchange. Gloo carries it, through xoscar's binding."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, Final

import numpy as np
from pyspark import BarrierTaskContext

from bigops.core.types import Array

_PATIENCE: Final = timedelta(minutes=30)  # For the slowest replica. A dead one shows at once.


class ReplicaLost(BaseException):
    """Another replica has stopped. This is no Exception, lest a row be blamed for it."""


class Team:
    """A replica that works alone."""

    rank, size = 0, 1

    def add(self, array: Array) -> Array:
        """The sum of all replicas' contiguous `array`, in place. Each gets the same bits."""
        return array

    def gather(self, arrays: Sequence[Array]) -> list[Sequence[Array]]:
        """Each replica's arrays, which may differ in number and shape."""
        return [arrays]


# The team of the step that is running, for the kernels that look across a minibatch.
current_team: Final[ContextVar[Team]] = ContextVar("team", default=Team())  # noqa: B039


def import_gloo() -> Any:
    from xoscar.collective import xoscar_pygloo

    return xoscar_pygloo


class _SparkStore:
    """Gloo's rendezvous. Addresses travel through Spark's barrier, so no store has to listen."""

    def __init__(self, context: BarrierTaskContext) -> None:
        self._context, self._own, self._all = context, dict[str, str](), dict[str, str]()

    def set_tcp(self, key: str, value: bytes) -> None:
        self._own[key] = value.hex()

    def wait(self, keys: Sequence[str]) -> None:
        # An address lies under its rank. Before giving its own, Gloo asks for the others' host
        # names, for which TCP has no use.
        if not self._all and any(map(str.isdigit, keys)):
            for message in self._context.allGather(json.dumps(self._own)):
                self._all.update(json.loads(message))

    def get_tcp(self, key: str) -> bytes:
        return bytes.fromhex(self._all.get(key, ""))


class _GlooTeam(Team):
    def __init__(self, task: BarrierTaskContext) -> None:
        self._gloo = gloo = import_gloo()
        addresses = [info.address for info in task.getTaskInfos()]
        self.rank, self.size = task.partitionId(), len(addresses)
        host = addresses[self.rank].rpartition(":")[0].strip("[]")  # That of this executor.
        self.context = gloo.rendezvous.Context(self.rank, self.size)
        self.context.setTimeout(_PATIENCE)
        device = gloo.transport.tcp.CreateDevice(gloo.transport.tcp.attr(host))
        self.context.connectFullMesh(gloo.rendezvous.CustomStore(_SparkStore(task)), device)

    def _exchange(self, collective: Any, sent: Array, received: Array) -> Array:
        dtype = getattr(self._gloo.GlooDataType_t, f"gloo{sent.dtype.name.title()}")
        try:
            collective(self.context, sent.ctypes.data, received.ctypes.data, sent.size, dtype)
        except RuntimeError as error:
            raise ReplicaLost(str(error)) from None
        return received

    def add(self, array: Array) -> Array:
        assert array.flags.c_contiguous
        return self._exchange(self._gloo.allreduce, array, array) if array.size else array

    def _stack(self, array: Array) -> Array:
        stacked = np.empty((self.size, len(array)), array.dtype)
        return self._exchange(self._gloo.allgather, array, stacked)

    def gather(self, arrays: Sequence[Array]) -> list[Sequence[Array]]:
        message = _encode_arrays(arrays)
        longest = self._stack(np.array([len(message)], np.int64)).max()
        padded = np.frombuffer(message.ljust(longest, b"\0"), np.uint8)
        return [_decode_arrays(received.tobytes()) for received in self._stack(padded)]


def _encode_arrays(arrays: Sequence[Array]) -> bytes:
    """A line of JSON, and then the elements. Nothing that arrives is ever unpickled."""
    header = json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode()
    return b"".join([header, b"\n", *(array.tobytes() for array in arrays)])


def _decode_arrays(message: bytes) -> list[Array]:
    start, arrays = message.index(b"\n") + 1, []
    for dtype, shape in json.loads(message[:start]):
        arrays.append(np.frombuffer(message, dtype, math.prod(shape), start).reshape(shape).copy())
        start += arrays[-1].nbytes
    return arrays


@contextmanager
def join_team() -> Iterator[None]:
    """Make the tasks of this barrier job the `current_team`."""
    team = _GlooTeam(BarrierTaskContext.get())
    token = current_team.set(team)
    try:
        yield
        team.add(np.zeros(1))  # No one hangs up while another still reads.
    finally:
        current_team.reset(token)
        team.context.closeConnections()
        del team.context  # The worker lives on, and must not go on listening.
