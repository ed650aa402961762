import io
import re
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from implicitmotion.data import MotionFileError, read_motion
from implicitmotion.data.formats import limits
from tests.data.samples import AMC, ASF, BVH, CSV, MVNX, TRC, c3d_bytes, ntu_text, read_text, sequence_3dpw
from tests.data.test_dialects import FILES


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def npy_claiming(shape):
    return saved(
        np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )


def npz_claiming(shape):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("positions.npy", npy_claiming(shape))
    return buffer.getvalue()


OVERSIZED = {
    "frames.bvh": (BVH.replace("Frames: 2", "Frames: 99999999999"), "line 17: .*limit"),
    "many frames.bvh": (BVH.replace("Frames: 2", "Frames: 50000000"), "truncated"),
    "channels.bvh": (BVH.replace("CHANNELS 3", "CHANNELS 99999999999"), "line 10: .*channels"),
    "deep.bvh": ("HIERARCHY\nROOT a\n{\n" + "JOINT b\n{\n" * 10**4, "nested deeper"),
    "wide.bvh": ("HIERARCHY\nROOT a\n{\n" + "JOINT b { OFFSET 0 0 0 }\n" * 10**4, "limit of 4,096"),
    "frames.trc": (TRC.replace("\t3\t2", "\t99999999999\t2"), "line 3: .*limit"),
    "markers.trc": (TRC.replace("\t3\t2", "\t3\t99999999"), "line 3: .*limit"),
    "jump.trc": (TRC.replace("\n3\t0.04", "\n99999999999\t"), "limit"),
    "jump.csv": (CSV.replace("0.04", "1e15").replace("time", "time (s)"), "limit"),
    "wide.csv": (",".join(f"j{j}_{axis}" for j in range(5000) for axis in "xyz"), "limit of 4,096"),
    "line.csv": ("x" * 2**21, "line 1: .*limit"),
    "points.csv": ("frame,joint,x,y,z\n" + "".join(f"0,j{j},1,2,3\n" for j in range(5000)), "limit"),
    "people.csv": ("frame,person,x,y,z\n" + "".join(f"0,{j},1,2,3\n" for j in range(300)), "limit"),
    "quote.csv": (CSV + '1,"' + "a\n" * 10**5, "quoted cell"),
    "deep.mvnx": ("<a>" * 10**5, "nested deeper"),
    "entities.mvnx": ('<!DOCTYPE a [<!ENTITY b "bb">]><a>&b;</a>', "entities"),
    "frames.skeleton": ("99999999999\n0\n", "limit"),
    "bodies.skeleton": ("1\n99999999999\n", "truncated"),
    "huge.npy": (npy_claiming((10**12, 20, 3)), "limit"),
    "short.npy": (npy_claiming((10**6, 20, 3)), "truncated"),
    "huge.npz": (npz_claiming((10**12, 20, 3)), "limit"),
    "memo.pkl": (b"\x80\x02}r\xff\xff\xff\x7f.", "limit"),
    "length.pkl": (b"\x80\x04B\xff\xff\xff\x7fabc.", "not a whole pickle"),
    "deep.pkl": (b"\x80\x02})" + b"\x85" * 10**5 + b"Ns.", "limit"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_sizes_past_the_limits_are_refused_without_allocating_them(tmp_path, name):
    content, message = OVERSIZED[name]
    tracemalloc.start()
    try:
        with pytest.raises(MotionFileError, match=message):
            read_text(tmp_path, name, content, fps=30)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_file_past_the_size_limit_is_not_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 100)
    with pytest.raises(MotionFileError, match="limit of 100"):
        read_text(tmp_path, "take.bvh", BVH)


SEEDS = {
    "take.bvh": BVH.encode(),
    "take.csv": CSV.encode(),
    "take.trc": TRC.encode(),
    "take.mvnx": MVNX.encode(),
    "take.skeleton": ntu_text([[1]]).encode(),
    "take.c3d": c3d_bytes(np.ones((2, 2, 3))),
    **{
        name: FILES[name][0].encode()
        for name in ("nexus.csv", "motive.csv", "qualisys bare.tsv", "kinect by joint.csv")
    },
    "take.amc": AMC.encode(),
    "take.asf": ASF.encode(),
    "take.txt": (",".join(["0.1"] * 99) + "\n").encode() * 2,
    "take.npy": saved(np.save, np.ones((2, 1, 3))),
    "take.npz": saved(np.savez_compressed, positions=np.ones((2, 1, 3)), fps=30, joint_names=["a"]),
    "take.pkl": sequence_3dpw([np.ones((1, 72), np.float32)]),
}
WORDS = [
    b"",
    b"-1",
    b"0",
    b"nan",
    b"1e999",
    b"1e29",
    b"1e-320",
    b"\n",
    b"{",
    b"}",
    b",",
    b";",
    b"\t",
    b'"',
    b"#",
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 999),
        st.sampled_from(["word", "line", "byte", "cut"]),
        st.sampled_from(WORDS) | st.binary(min_size=1, max_size=2),
    ),
    min_size=1,
    max_size=3,
)


def damage(content, edits):
    for place, kind, new in edits:
        pieces = re.findall({"word": rb"[\w.]+|(?s:.)", "line": rb".*\n?"}.get(kind, rb"(?s)."), content)
        at = place % max(len(pieces), 1)
        content = b"".join([*pieces[:at], new, *([] if kind == "cut" else pieces[at + 1 :])])
    return content


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=150)
@given(edits=EDITS)
def test_a_damaged_file_is_read_or_refused_by_name_and_never_crashes(tmp_path, name, edits):
    for partner in ("take.amc", "take.asf"):
        (tmp_path / partner).write_bytes(SEEDS[partner])
    (tmp_path / name).write_bytes(damage(SEEDS[name], edits))
    try:
        motion = read_motion(tmp_path / name.replace(".asf", ".amc"), fps=30)
    except MotionFileError as error:
        message = str(error)
    else:
        assert len(motion) > 0
        assert not motion.positions.isinf().any()
        return
    assert message.startswith(str(tmp_path))
    assert "\n" not in message
