import numpy as np

from chainrules.scipy.spatial.transform import Rotation, Slerp
from tests.rules.case import Case
from tests.scipy.case import on_a_line, since

rng = np.random.default_rng(0)
V, VECTORS, QUAT, WEIGHTS = np.array([0.3, -1.1, 2.7]), rng.normal(size=(3, 3)), rng.normal(size=4), rng.random(3)
FIXED = Rotation.from_rotvec([0.2, 0.5, -0.4])
MATRIX = FIXED.as_matrix()


def quaternion(make, *args, **kwargs):
    return make(*args, **kwargs).as_quat()


def read(method, v, *args, **kwargs):
    """A method of the rotation with this vector."""
    y = getattr(Rotation.from_rotvec(v), method.__name__)(*args, **kwargs)
    return y.as_matrix() if isinstance(y, Rotation) else y


def aligned(align, *args):
    rotation, distance = align(*args)
    return rotation.as_quat(), distance


CALLS = [
    *(Case(Rotation.from_rotvec, v).through(quaternion) for v in (V, np.zeros(3))),
    Case(Rotation, QUAT).through(quaternion),
    Case(Rotation.from_quat, QUAT, scalar_first=True).through(quaternion),
    Case(Rotation.from_mrp, V).through(quaternion),
    Case(Rotation.from_euler, "ZYX", V).through(quaternion),
    Case(Rotation.from_euler, "xz", 30 * VECTORS[:, :2], True).through(quaternion),
    *(Case(Rotation.from_matrix, m).through(quaternion) for m in (MATRIX + VECTORS / 20, np.eye(3))),
    *since((1, 17), Case(Rotation.from_matrix, MATRIX, assume_valid=True).through(quaternion)),
    Case(Rotation.concatenate, V).through(lambda f, v: quaternion(f, [FIXED, Rotation.from_rotvec(v)])),
    Case(Rotation.align_vectors, VECTORS, VECTORS.T.copy(), WEIGHTS).through(aligned),
    Case(Rotation.align_vectors, V, VECTORS[0]).through(lambda f, a, b: f(a, b)[0].as_quat()),
    *(Case(Rotation.as_rotvec, v).through(read) for v in (2 * V, np.zeros(3))),
    *(Case(f, V).through(read) for f in (Rotation.as_matrix, Rotation.as_mrp, Rotation.inv, Rotation.magnitude)),
    Case(Rotation.as_quat, 2 * V, True, scalar_first=True).through(read),
    *(Case(Rotation.as_euler, V, seq).through(read) for seq in ("xyz", "ZXZ")),
    Case(Rotation.apply, V, VECTORS).through(read),
    Case(Rotation.apply, VECTORS, V, True).through(read),
    Case(Rotation.mean, VECTORS, WEIGHTS).through(read),
    Case(Rotation.__pow__, V, 2).through(read),
    Case(Rotation.__mul__, V).through(lambda f, v: quaternion(f, FIXED, Rotation.from_rotvec(v) * FIXED)),
    Case(Rotation.approx_equal, V).through(lambda f, v: f(FIXED, Rotation.from_rotvec(v), 4) * v),
    Case(Slerp, VECTORS, 1.4).through(lambda f, v, t: f([0, 1, 3], Rotation.from_rotvec(v))(t).as_matrix()),
]
CASES = [on_a_line(case) for case in CALLS]
