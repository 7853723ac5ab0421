"""What users stored with a release opens, whole."""

import pickle
from pathlib import Path

from tests.released import stored


def test_tangents_of_version_1():
    by_protocol = pickle.loads(Path(__file__).with_name("tangents-v1.pickle").read_bytes())
    assert [pickle.loads(data) for data in by_protocol] == [stored.tangents()] * 4


def test_todays_tangents_name_the_same_modules():
    data = pickle.dumps(stored.tangents(), 2)
    assert b"chainrules.core.tangent\ntangent_of" in data and b"chainrules.core.zeros\nZeroTangent" in data
