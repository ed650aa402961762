import csv
import sys

import c3d
import numpy as np
import pytest
import torch

from implicitmotion.data import Motion, MotionFileError, Skeleton, read_motion, write_motion
from tests.data.samples import CSV, MARKERS, TRC, assert_same, read_text, sway

HEADER, ROWS = CSV.split("\n", 1)
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
SAVED = {
    "clean.csv": CSV,
    "european.CSV": "\ufeff" + EUROPEAN.replace("\n", "\r\n"),
    "title.csv": "sep=;\nGait lab, trial 3;;;\n\n" + EUROPEAN.replace("\n", "\n;;;;;;\n\n"),
    "latin title.csv": "Müller\n".encode("cp1252") + CSV.encode(),
    "tabs.tsv": CSV.replace(",", "\t"),
    "quoted.csv": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "spaces.csv": CSV.replace(",", " , ").replace("\n", ",\n"),
    "dots.csv": CSV.replace("_x", ".X").replace("_y", ".Y").replace("_z", ".Z"),
    "run in.csv": CSV.replace("_x", "X").replace("_y", "Y").replace("_z", "Z"),
    "axis first.csv": "t,x_hip,y_hip,z_hip,x_knee,y_knee,z_knee\n" + ROWS.replace(",,,", ",NaN,n/a,1"),
    "two rows.csv": ",hip,,,knee,,\nTime (s),X,Y,Z,X,Y,Z\ns,mm,mm,mm,mm,mm,mm\n" + ROWS,
    "milliseconds.csv": CSV.replace("time", "time_ms").replace("0.02", "20").replace("0.04", "40"),
    "stated rate.csv": "# fps: 50\n" + CSV.replace("time", "index"),
    "extra column.csv": HEADER + ",note\n" + ROWS.replace("\n", ",fine\n"),
    "zeros.csv": CSV.replace(",,,", ",0,0,0") + "0.06,1,1,1,4.3,5.3,6.3\n",
    "clean.trc": TRC,
    "european.TRC": "\ufeffTrial 3\n" + TRC.replace("\t", ";").replace(".", ",").replace("\n", "\r\r\n"),
    "commas.trc": TRC.replace("\t", ","),
    "trimmed.trc": TRC.replace("\t\t\t\n", "\n"),
    "spaces.trc": TRC.replace("\t\t\t\n", "\tNaN\tNaN\tNaN\n").replace("\t", "  "),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, name):
    motion = read_text(tmp_path, name, SAVED[name])
    assert (motion.skeleton, motion.fps) == (Skeleton(["hip", "knee"], [-1, -1]), 50)
    assert motion.units == ("mm" if name.lower().endswith("trc") or name == "two rows.csv" else None)
    assert_same(motion.positions[:3], MARKERS)


REFUSED = {
    "no rate.csv": (CSV.replace("time", "note"), "states no frame rate.*--fps"),
    "no header.csv": (ROWS, "line 3: found no header"),
    "no z.csv": (CSV.replace("knee_z", "speed"), "line 1: .*'knee', found x, y"),
    "mixed marks.csv": (EUROPEAN.replace("4,2", "4.200"), "line 4: '4.200' is ambiguous"),
    "decimal commas.csv": (HEADER + "\n" + ROWS.replace(".", ","), "line 2: expected 7 values, found 10"),
    "truncated.csv": (CSV[:-9], "line 4: expected 7 values, found 5.*truncated"),
    "error cell.csv": (CSV.replace("0.02", "#DIV/0!"), "line 3: .*column 1.*DIV"),
    "backwards.csv": (CSV.replace("0.04", "0.01"), "line 4: time runs back"),
    "not seconds.csv": (CSV.replace("0.02", "2").replace("0.04", "4"), "cannot be seconds"),
    "twice.csv": (
        "frame,joint,x,y,z\n0,a,1,2,3\n0,b,1,2,3\n0,a,1,2,3\n0,b,1,2,3\n",
        "line 4: 'a' comes twice",
    ),
    "utf16.csv": (CSV.encode("utf-16"), "line 1: .*UTF-8"),
    "latin.csv": (CSV.replace("knee", "tête").encode("cp1252"), "line 1: .*UTF-8"),
    "empty.csv": ("", "empty"),
    "truncated.trc": (TRC[: TRC.index("\t\t\t\n3")], "line 8: expected 8 values, found 5.*truncated"),
    "cut number.trc": (TRC[:-3].replace("\t3\t2", "\t9\t2"), "line 9: .*9 frames.*truncated"),
    "lost value.trc": (TRC.replace("\t2.5", ""), "line 7: expected 8 values, found 7"),
    "names.trc": (TRC.replace("knee\t", "knee\t\t\ttoe\t"), "line 4: .*2 names.*3 names"),
    "take.fbx": ("x", "FBX is not read.*Blender"),
    "take.glb": ("x", "glTF is not read.*Blender"),
    "take.doc": ("x", "unknown extension"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_ambiguous_or_malformed_table_names_file_line_and_cause(tmp_path, name):
    text, message = REFUSED[name]
    with pytest.raises(MotionFileError, match=f"{name}.*{message}"):
        read_text(tmp_path, name, text)


@pytest.mark.parametrize(("rate", "digits"), [(30, 2), (120, 3), (29.97, 6), (59.94, 4)])
def test_rounded_times_give_the_true_rate_and_dropped_rows_are_gaps(tmp_path, rate, digits):
    rows = "".join(f"{frame / rate:.{digits}f},{frame},1,1\n" for frame in range(200) if frame != 9)
    motion = read_text(tmp_path, "take.csv", "time,a_x,a_y,a_z\n" + rows)
    assert motion.fps == pytest.approx(rate, rel=2e-5)
    assert (len(motion), motion.gaps.nonzero().tolist()) == (200, [[9, 0]])


def test_a_marker_that_really_is_at_the_origin_is_no_gap(tmp_path):
    rows = "".join(f"{frame - 2},0,0,0,0,0\n" for frame in range(6))
    motion = read_text(tmp_path, "take.csv", "a_x,a_y,a_z,origin_x,origin_y,origin_z\n" + rows, fps=30)
    assert not motion.gaps.any()


def test_a_trc_with_whole_rows_cut_off_is_read_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="announces 9 frames, but there are 3"):
        assert_same(read_text(tmp_path, "take.trc", TRC.replace("\t3\t2", "\t9\t2")).positions, MARKERS)


def test_csv_round_trips_with_names_that_stay_plain_text(tmp_path):
    names = [
        "=1+1",
        "+a",
        "-b",
        "@c",
        "'=d",
        " =e",
        'f,"g";=h',
        "rig:tête (l)",
        "nan_x",
        "#1",
        "<b>",
        "fps=9",
    ]
    motion = sway(5, 29.97, skeleton=Skeleton(names, [-1] * len(names)), units="cm")
    motion.positions[2, 3] = torch.nan
    write_motion(motion, tmp_path / "take.csv")
    with (tmp_path / "take.csv").open(encoding="utf-8") as handle:
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in next(csv.reader(handle)))
    again = read_motion(tmp_path / "take.csv")
    assert (again.skeleton, again.fps, again.units) == (motion.skeleton, 29.97, "cm")
    assert_same(again.positions, motion.positions, atol=0)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "take.csv").write_text("old")
    with pytest.raises(ValueError, match="printable"):
        write_motion(Motion(torch.ones(2, 1, 3), 30, Skeleton(["a\nb"], [-1])), tmp_path / "take.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.fixture
def c3d_file(tmp_path):
    writer = c3d.Writer(point_rate=50, point_units="mm")
    writer.set_point_labels(["hip", "knee", "KneeAngles"])
    writer.point_group.add_str("ANGLES", "", "KneeAngles", 10, 1)
    for pose in MARKERS.repeat(20, 1, 1).numpy():
        points = np.zeros((3, 5), np.float32)
        points[:2, :3], points[:2, 3] = np.nan_to_num(pose, nan=7), np.where(np.isnan(pose[:, 0]), -1, 0)
        writer.add_frames([(points, np.zeros((0, 0)))])
    with (tmp_path / "take.c3d").open("wb") as handle, pytest.warns(UserWarning, match="analog"):
        writer.write(handle)
    return tmp_path / "take.c3d"


def test_c3d_samples_flagged_invalid_are_gaps_and_angles_are_no_markers(c3d_file):
    motion = read_motion(c3d_file)
    assert (motion.skeleton.names, motion.fps, motion.units) == (("hip", "knee"), 50, "mm")
    assert_same(motion.positions, MARKERS.repeat(20, 1, 1))


@pytest.mark.parametrize("end", [100, 600, -1024])
def test_a_truncated_c3d_is_refused(c3d_file, end):
    with pytest.raises(MotionFileError, match="truncated"):
        read_text(c3d_file.parent, "cut.c3d", c3d_file.read_bytes()[:end])


def test_c3d_without_its_library_names_the_extra(c3d_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "c3d", None)
    with pytest.raises(ImportError, match=r"implicitmotion\[c3d\]"):
        read_motion(c3d_file)


@pytest.mark.filterwarnings("ignore:.*announces 652")
@pytest.mark.parametrize(
    ("name", "shape", "fps", "gaps"),
    [
        ("c3d_test_file_01.c3d", (8, 8), 120, 2),
        ("c3d_test_file_02.c3d", (100, 75), 120, 0),
        ("markers.trc", (93, 51), 100, 0),
        ("test_file_04.trc", (2, 37), 200, 0),
        ("test_file_06_2tab_one_space.trc", (1091, 9), 100, 0),
    ],
)
def test_real_marker_files(real_data, name, shape, fps, gaps):
    motion = read_motion(real_data / "formats" / name)
    assert (motion.gaps.shape, motion.fps, motion.units, motion.gaps.sum()) == (shape, fps, "mm", gaps)
