"""The tangents in `tangents-v1.pickle`. Release 0.1.0 wrote that file from this list, with protocols 2 to 5."""

import dataclasses
import functools
from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from chainrules import NoTangent, Tangent, Thunk, ZeroTangent


@dataclasses.dataclass
class Point:
    x: float
    y: np.ndarray


class Pair(NamedTuple):
    left: Point
    right: float


def tangents():
    point = Tangent(Point, y=np.array([1.0, 2.0], np.float32))
    return [
        ZeroTangent(),
        NoTangent(),
        point,
        Tangent(Pair, point, 2j),
        Tangent(tuple, 1.0, NoTangent(), Thunk(lambda: 3.0)),
        Tangent(list, point, ZeroTangent()),
        Tangent(dict, {"k": np.eye(2), 3: point}),
        Tangent(OrderedDict, {"a": 1.0}),
        Tangent(functools.partial, args=Tangent(tuple, 1.0)),
    ]
