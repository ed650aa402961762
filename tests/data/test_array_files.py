import pickle
import sys
import types

import numpy as np
import pytest
from scipy.sparse import csc_matrix

from implicitmotion.data import Motion, MotionFileError, bodies, read_motion, read_people, write_motion
from tests.data.samples import BODY, assert_same, read_text, sequence_3dpw, sway, write_angles


@pytest.mark.parametrize("units", ["mm", None])
def test_npz_round_trips_without_pickles(tmp_path, units):
    motion = Motion(sway().positions.double() / 3, 29.97, BODY, units)
    write_motion(motion, tmp_path / "new" / "take.NPZ")
    again = read_motion(tmp_path / "new" / "take.NPZ")
    assert (again.skeleton, again.fps, again.units) == (BODY, 29.97, units)
    assert_same(again.positions, motion.positions, atol=0)
    with np.load(tmp_path / "new" / "take.NPZ") as arrays:
        assert dict(arrays).keys() == {"positions", "fps", "joint_names", "parents", "units"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": np.zeros((4, 3, 2))}, r"\(frames, joints, 3\)"),
        ({"parents": [1, 0, 0]}, "cycle"),
        ({"joint_names": ["a"]}, "3 string"),
        ({"fps": -1}, "frame rate"),
        ({"joint_names": np.array([print] * 3)}, "could run code"),
    ],
)
def test_a_malformed_npz_is_named(tmp_path, change, message):
    np.savez(tmp_path / "take.npz", **{"positions": np.zeros((4, 3, 3)), "fps": 30} | change)
    with pytest.raises(MotionFileError, match=f"take.npz: .*{message}"):
        read_motion(tmp_path / "take.npz")


@pytest.mark.parametrize("shape", [(60, 3, 3), (60, 9)])
def test_npy_positions_need_a_rate(tmp_path, shape):
    np.save(tmp_path / "take.npy", sway().positions.reshape(shape))
    assert_same(read_motion(tmp_path / "take.npy", fps=30).positions, sway().positions)
    with pytest.raises(MotionFileError, match="--fps"):
        read_motion(tmp_path / "take.npy")


def test_angle_files_follow_the_benchmarks_convention(tmp_path):
    row = np.zeros(99)
    row[:6] = 1  # the root's motion, which is discarded
    row[3 + 3 * 1] = np.pi / 2  # exp(-r) at the right hip turns -y into +z
    np.save(tmp_path / "take.npy", [row])
    for motion in (
        read_motion(tmp_path / "take.npy"),
        read_text(tmp_path, "take.txt", "Walking 1\n" + ", ".join(map(str, row))),
    ):
        assert (motion.skeleton, motion.fps, motion.units) == (bodies.H36M.skeleton, 50, "mm")
        assert_same(motion.positions[0, 2], [-132.9486, 0, 442.8946], atol=1e-3)


def test_an_npy_that_may_be_angles_or_positions_is_not_guessed(tmp_path):
    write_angles(tmp_path / "take.npy", 5, 99, seed=0)
    with pytest.raises(MotionFileError, match="angles or positions"):
        read_motion(tmp_path / "take.npy", fps=30)


@pytest.mark.parametrize("protocol", range(6))
def test_3dpw_gives_each_person(tmp_path, protocol):
    people = [np.random.default_rng(0).normal(size=(4, 72)), np.asfortranarray(np.eye(4, 72, dtype=">f4"))]
    with pytest.warns(UserWarning, match="2 people"):
        read_text(tmp_path, "take.pkl", sequence_3dpw(people, protocol))
    for motion, person in zip(read_people(tmp_path / "take.pkl"), people, strict=True):
        assert (motion.skeleton, motion.fps, motion.units) == (bodies.SMPL, 30, "m")
        assert_same(motion.positions.flatten(1), person.astype(float))


def test_3dpw_reads_python_2_strings(tmp_path):
    data = np.arange(72.0).tobytes()
    content = (
        b"\x80\x02}U\x0ejointPositions]cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01KH\x86cnumpy\ndtype\nU\x02f8K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T" + len(data).to_bytes(4, "little") + data + b"tbas."
    )
    assert_same(read_text(tmp_path, "take.pkl", content).positions.flatten(), np.arange(72.0))


def test_3dpw_passes_over_chumpy_and_scipy_objects(tmp_path, monkeypatch):
    chumpy = types.ModuleType("chumpy")
    chumpy.Ch = type("Ch", (), {"__module__": "chumpy"})
    betas = chumpy.Ch()
    betas.x, betas.dirty = np.ones(3), {"x"}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "chumpy", chumpy)
        content = pickle.dumps(
            {"b": betas, "J": csc_matrix(np.eye(2)), "jointPositions": [np.ones((2, 72))]}, 2
        )
    assert_same(read_text(tmp_path, "take.pkl", content).positions, np.ones((2, 24, 3)))


def test_a_pickle_cannot_run_code(tmp_path):
    content = f"cos\nmkdir\n(V{tmp_path.as_posix()}/ran\ntR.".encode()
    with pytest.raises(MotionFileError, match=r"os\.mkdir, which could run code"):
        read_text(tmp_path, "take.pkl", content)
    assert not (tmp_path / "ran").exists()
    pickle.loads(content)  # an ordinary unpickler does run it
    assert (tmp_path / "ran").exists()
