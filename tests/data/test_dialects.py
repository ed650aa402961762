"""Tables and TRC files as makers write them. Every file here is synthetic, and laid out as its maker's are."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from implicitmotion.data import Motion, MotionFileError, Skeleton, read_motion, read_people, write_motion
from implicitmotion.data.formats import NotMotionError
from tests.data.samples import CSV, TRC, assert_same, read_text, sway

POINTS = torch.tensor([[[1.5 + t, 20, -3], [40, 5.25 + t, 6]] for t in range(3)])


def rows(template, mark=","):
    """A line for each frame: {a} and {b} are the two points, {n} the frame and {t} its time at 50 Hz."""
    return "".join(
        template.format(
            a=mark.join(map(str, a)), b=mark.join(map(str, b)), n=n + 1, t=n / 50, ms=20 * n
        ).replace(",", mark)
        + "\n"
        for n, (a, b) in enumerate(POINTS.tolist())
    )


TRAJECTORIES = "Trajectories\n50\n,,S:a,,,S:b,,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n,,mm,mm,mm,mm,mm,mm\n"
TRAJECTORIES += rows("{n},0,{a},{b}")
DEVICES = (
    "Devices\n1000\n,,Plate - Force,,,Plate - CoP,,\nFrame,Sub Frame,Fx,Fy,Fz,Cx,Cy,Cz\n,,N,N,N,mm,mm,mm\n"
)
DEVICES += "1,0,1,2,3,4,5,6\n" * 200 + "\n"
MOTIVE = "Format Version,1.25,Capture Frame Rate,100.0,Export Frame Rate,50.0,Length Units,Meters,"
MOTIVE += "Coordinate Space,Global\n\n"
QUALISYS = (
    "NO_OF_FRAMES\t3\nFREQUENCY\t50\nANALOG_FREQUENCY\t0\nTIME_STAMP\t2020-01-02, 10:19:43.755\t20.96\n"
)
NAMED = QUALISYS + "EVENT\tstart\t1\t0.0\nMARKER_NAMES\ta\tb\nTRAJECTORY_TYPES\tMeasured\tMixed\n"
HEADER = TRC[: TRC.index("1\t0\t")].replace("hip", "a").replace("knee", "b")

# Each with its names and units.
FILES = {
    "nexus.csv": (TRAJECTORIES, "S:a S:b", "mm"),
    "nexus in a spreadsheet.csv": (TRAJECTORIES.replace("\n", ",,,\n").replace(",", ";"), "S:a S:b", "mm"),
    "nexus sections.csv": (DEVICES + TRAJECTORIES + "\n" + DEVICES, "S:a S:b", "mm"),
    "nexus velocities.csv": (
        "Trajectories\n50\n,,S:a,,,,,,S:b,,\nFrame,Sub Frame,X,Y,Z,X',Y',Z',X,Y,Z\n"
        ",,mm,mm,mm,mm/s,mm/s,mm/s,mm,mm,mm\n" + rows("{n},0,{a},7,7,7,{b}"),
        "S:a S:b",
        "mm",
    ),
    "nexus model.csv": (
        DEVICES + "Model Outputs\n50\n,,S:a,,,S:LHipForce,,,S:b,,,,,,,,\n"
        "Frame,Sub Frame,X,Y,Z,X,Y,Z,RX,RY,RZ,TX,TY,TZ,SX,SY,SZ\n,,mm,mm,mm,N/kg,N/kg,N/kg,deg,deg,deg,mm,mm,mm,,,\n"
        + rows("{n},0,{a},7,7,7,8,8,8,{b},1,1,1"),
        "S:a S:b",
        "mm",
    ),
    "tracker.csv": (
        "Objects\n50\n,,a,,,,,,b,,,,,\nFrame,Sub Frame,RX,RY,RZ,TX,TY,TZ,RX,RY,RZ,TX,TY,TZ\n"
        ",,rad,rad,rad,mm,mm,mm,rad,rad,rad,mm,mm,mm\n" + rows("{n},0,0,0,1,{a},0,1,0,{b}"),
        "a b",
        "mm",
    ),
    "motive.csv": (
        MOTIVE + ",Type,," + "Bone," * 6 + "Bone Marker," * 3 + "Marker,Marker,Marker\n"
        ",Name,," + "S:a," * 6 + "S:b," * 6 + "\n,ID,," + '"1",' * 12 + "\n,Parent,," + "Root," * 6 + "\n"
        ",,," + "Rotation," * 3 + "Position," * 9 + "\nFrame,Time (Seconds),TimeCode" + ",X,Y,Z" * 4 + "\n"
        + rows("{n},{t},15:26:46:12.02,90,0,0,{a},7,7,7,{b}"),
        "S:a S:b",
        "m",
    ),
    "motive without labels.csv": (
        MOTIVE + ",," + "Rigid Body," * 8 + "Marker," * 3 + "\n,," + "a," * 8 + "b," * 3 + "\n,," + "1," * 11
        + "\n,," + "Rotation," * 4 + "Position," * 3 + "Some Other Error," + "Position," * 3
        + "\nFrame,Time,X,Y,Z,W,X,Y,Z,,X,Y,Z\n" + rows("{n},{t},0,0,0,1,{a},0.001,{b}"),
        "a b",
        "m",
    ),
    "captury.csv": (
        "Recorded at;2020-01-02 11:04:30\nFrames;3\n;;;a;;;aAngles;;;b;;;HeadEndRotations;;;Ratio;\n"
        "Frame;Sub Frame;Annotations" + ";X;Y;Z" * 4 + ";Left;;\n;;;" + "mm;" * 3 + "deg;" * 3 + "mm;" * 6
        + "Ratio;\n" + rows("{n},0,, {a},7,7,7, {b},8,8,8,1,2,3,4,", ";"),
        "a b",
        "mm",
    ),
    "qualisys.tsv": (
        NAMED + "Frame\tTime\ta X\ta Y\ta Z\tb X\tb Y\tb Z\t\n" + rows("{n},{t},{a},{b}", "\t"), "a b", "mm",
    ),
    "qualisys bare.tsv": (NAMED + rows("{a},{b}", "\t"), "a b", "mm"),
    "qualisys timed.tsv": (NAMED + rows("{n},{t},{a},{b}", "\t"), "a b", "mm"),
    "qualisys skeleton.tsv": (
        QUALISYS + "REFERENCE\tGLOBAL\nSCALE\t1.0\nSOLVER\tSports\nFrame\tTime"
        + "".join(f"\t{name}\tX\tY\tZ\tQX\tQY\tQZ\tQW" for name in "ab") + "\n"
        + rows("{n},{t},,{a},0,0,0,1,,{b},0,0,0,1", "\t"),
        "a b",
        "mm",
    ),
    "qualisys bodies.tsv": (
        QUALISYS + "BODY_NAMES\ta\tb\n\n"
        + "".join(f"{n} X\tY\tZ\tRoll\t" + "".join(f"Rot[{i}]\t" for i in range(9)) + "\t" for n in "ab") + "\n"
        + rows("{a},0" + ",1" * 9 + ",,{b},0" + ",1" * 9, "\t"),
        "a b",
        "mm",
    ),
    "kinetics toolkit.csv": (
        '"",' + ",".join(f'"{n}[:, {i}]"' for n in "ab" for i in range(4)) + "\n" + rows("{t},{a},1.0,{b},1.0"),
        "a b",
        None,
    ),
    "kinect.txt": (
        "TimeStamp TrackingID hipX hipY hipZ hipState bX bY bZ bState\n"
        + rows("{t},7205,{a},Tracked,{b},Inferred", " "),
        "hip b",
        None,
    ),
    "kinect with images.csv": (
        "CaptureTime,a_X,a_Y,a_Z,a_2D_X,a_2D_Y,a_rot_X,a_rot_Y,a_rot_Z,b_X,b_Y,b_Z,b_W,c_X,c_Y,c_Z,c_W\n"
        + rows("2020-01-02 10:00:00.{ms:03},{a},7,7,8,8,8,{b},1,0,0.6,0,0.8"),
        "a b",
        None,
    ),
    "kinect by joint.csv": (
        "Time,BodyId,JointType,PosX,PosY,PosZ,OriX,OriY,OriZ,OriW\n"
        + rows("10:00:00.{ms:03},5,a,{a},0,0,0,1\n10:00:00.{ms:03},5,b,{b},0,0,0,1"),
        "a b",
        None,
    ),
    "trc in a spreadsheet.csv": (
        "PathFileType,4\nDataRate,CameraRate,NumFrames,NumMarkers,Units\n50,50,3,2,mm\nFrame#,Time,a,,,b,,\n"
        ",,X1,Y1,Z1,X2,Y2,Z2\n" + rows("{n},{t},{a},{b}"),
        "a b",
        "mm",
    ),
    "d-flow.csv": (
        "TimeStamp,a.PosX,a.PosY,a.PosZ,b.PosX,b.PosY,b.PosZ,FP1.ForX,FP1.ForY,FP1.ForZ,FP1.MomX,FP1.MomY,FP1.MomZ\n"
        + rows("{t},{a},{b},7,7,7,8,8,8"),
        "a.Pos b.Pos",
        None,
    ),
    "visual3d.txt": (
        ",a,a,a,b,b,b\n".replace(",", "\t") + "\tTARGET" * 6 + "\n" + "\tORIGINAL" * 6 + "\nTime" + "\tX\tY\tZ" * 2
        + "\n" + rows("{t},{a},{b}", "\t"),
        "a b",
        None,
    ),
    "axes in brackets.csv": ("time,a (X),a (Y),a (Z),b[x],b[y],b[z]\n" + rows("{t},{a},{b}"), "a b", None),
    "words after axes.csv": (
        "fps,a_x_norm,a_y_norm,a_z_norm,b_x3d,b_y3d,b_z3d\n" + rows("50.0,{a},{b}"), "a_norm b_3d", None,
    ),
    "kinect with spans.csv": ("TimeSpan,a_X,a_Y,a_Z,b_X,b_Y,b_Z\n" + rows("{t},{a},{b}"), "a b", None),
    "kinect with colons.csv": (
        "Time,hipX,hipY,hipZ,bX,bY,bZ\n" + rows("9:00:07:{ms:03},{a},{b}"), "hip b", None,
    ),
    "kinect with dates.csv": (
        "Time,a_X,a_Y,a_Z,b_X,b_Y,b_Z\n" + rows("1/2/2020 12:00:07.{ms:03} PM,{a},{b}"), "a b", None,
    ),
    "nexus 1.csv": (
        "TRAJECTORIES\n50.0,Hz\n,a,,,b,,\nField #,X,Y,Z,X,Y,Z\n" + rows("{n},{a},{b}") + "\nANALOG\n500,Hz\n",
        "a b",
        None,
    ),
    "mediapipe in two spaces.csv": (
        "t," + ",".join(f"{n}_{a}{w}" for n in "ab" for w in ("", "_world") for a in "xyz") + "\n"
        + rows("{t},7,7,7,{a},7,7,7,{b}"),
        "a_world b_world",
        None,
    ),
    "freemocap.csv": (
        "fps: 50\nframe,timestamp,timestamp_by_camera,model,keypoint,x,y,z\n"
        + rows("{n},,\"{{'0': 1, '1': 2}}\",body,head,{a}\n{n},,{{}},com,full,{b}"),
        "head full",
        None,
    ),
    "mediapipe.csv": ("time_ms,x0,y0,z0,v0,x1,y1,z1,v1\n" + rows("{ms},{a},0.9,{b},0.8"), "0 1", None),
    "mediapipe by landmark.csv": (
        "frame,timestamp_ms,landmark_id,name,x,y,z,world_x,world_y,world_z\n"
        + rows("{n},{ms},0,a,7,7,7,{a}\n{n},{ms},1,b,7,7,7,{b}"),
        "a b",
        None,
    ),
    "mediapipe by track.csv": (
        "time,landmark,x,y,z\n" + rows("{t},10,{b}") + rows("{t},9,{a}"), "9 10", None,
    ),
    "notes.csv": (
        "time,a_x,a_y,a_z,note,b_x,b_y,b_z\n" + rows('{t},{a},"one,\n\n""two""",{b}'), "a b", None,
    ),
    "cortex with virtual markers.trc": (
        HEADER.replace("3\t2\tmm", "3\t1\tmm") + rows("{n},{t},{a},{b},", "\t"), "a b", "mm",
    ),
    "cortex with unnamed markers.trc": (
        HEADER.replace("3\t2\tmm", "3\t4\tmm") + rows("{n},{t},{a},{b},7,7,7,,,", "\t"), "a b", "mm",
    ),
    "padded.trc": (HEADER.replace("50.0\t", "  50.0\t\t") + rows("{n},,{t},,{a},,{b}", "\t"), "a b", "mm"),
    "no rate.trc": (HEADER.replace("50.0", "0") + rows("{n},{t},{a},{b}", "\t"), "a b", "mm"),
    "no times.trc": (HEADER + rows("{n},0,{a},{b}", "\t"), "a b", "mm"),
}  # fmt: skip


@pytest.mark.parametrize("name", FILES)
def test_each_makers_file_gives_the_same_points(tmp_path, name):
    text, names, units = FILES[name]
    motion = read_text(tmp_path, name, text, 50 if name == "captury.csv" else None)
    assert (motion.skeleton.names, motion.fps, motion.units) == (tuple(names.split()), 50, units)
    assert_same(motion.positions, POINTS)


@pytest.mark.parametrize(
    "header",
    ["Fx,Fy,Fz,Mx,My,Mz", "force_x,force_y,force_z,cop_x,cop_y,cop_z", "ax,ay,az,gx,gy,gz", "F_x,F_y,F_z,M_x,M_y,M_z",
     "a_x (N),a_y (N),a_z (N),b_x (deg),b_y (deg),b_z (deg)", "one,two,three,four,five,six"],
)  # fmt: skip
def test_a_table_of_something_else_is_not_motion(tmp_path, header):
    with pytest.raises(NotMotionError):
        read_text(tmp_path, "table.csv", f"time,{header}\n" + rows("{t},{a},{b}"))


@pytest.mark.parametrize("header", ["time,a,,,b,,,c,,,d,,", "time,a,a,a,b,b,b,c,c,c,d,d,d"])
def test_a_name_may_span_three_columns_without_axes(tmp_path, header):
    motion = read_text(tmp_path, "take.csv", f"{header}\n" + rows("{t},{a},{b},{b},{a}"))
    assert (motion.skeleton.names, motion.fps) == (tuple("abcd"), 50)
    assert torch.equal(motion.positions, POINTS[:, [0, 1, 1, 0]])


def test_a_quaternion_that_is_absent_at_first_is_still_no_point(tmp_path):
    header = (
        "time," + ",".join(f"p{point}_{axis}" for point in range(10) for axis in "xyz") + ",b_x,b_y,b_z,b_w\n"
    )
    body = "".join(f"{n / 50}{',1,2,3' * 10},{'0,0.6,0,0.8' if n > 60 else ',,,'}\n" for n in range(100))
    assert "b" not in read_text(tmp_path, "take.csv", header + body).skeleton.names


def test_points_whose_names_were_cut_away_are_refused_and_not_dropped(tmp_path):
    with pytest.raises(MotionFileError, match="expected one x, y and z column"):
        read_text(tmp_path, "take.csv", "Frame,Time,X,Y,Z,X,Y,Z\n" + rows("{n},{t},{a},{b}"))


def test_a_point_is_one_however_its_cells_are_padded_and_its_name_outranks_its_number(tmp_path):
    text = "time,landmark_id,name,x,y,z\n" + rows("{t},0.0,a,{a}\n{t},1.0,b,{b}")
    motion = read_text(tmp_path, "take.csv", text.replace("0.04,1.0,b", "0.04,1.0, b "))
    assert motion.skeleton.names == ("a", "b")
    assert torch.equal(motion.positions, POINTS)


def test_names_may_stand_in_every_row(tmp_path):
    text = "time" + ",Joint,Status,PositionX,PositionY,PositionZ" * 4 + "\n"
    motion = read_text(tmp_path, "take.csv", text + rows("{t},a,Seen,{a},b,Seen,{b},c,Seen,{a},d,Seen,{b}"))
    assert motion.skeleton.names == tuple("abcd")
    assert_same(motion.positions, POINTS.repeat(1, 2, 1))


def test_a_row_without_its_time_does_not_discredit_the_others(tmp_path):
    with pytest.warns(UserWarning, match="line 4: rows without a time"):
        motion = read_text(tmp_path, "take.csv", timed((n, "" if n == 2 else n / 50) for n in range(9)))
    assert (motion.fps, motion.gaps.nonzero().tolist()) == (50, [[2, 0]])


@pytest.mark.parametrize(
    ("cell", "value"),
    [("2.5e1", 25), (".5", 0.5), ("+7", 7), ("", np.nan), ("nan", np.nan), ("true", None), ("[1]", None)],
)
def test_wide_rows_hold_the_same_numbers_as_narrow_ones(tmp_path, cell, value):
    text = (
        "t"
        + "".join(f",j{j}_{a}" for j in range(9) for a in "xyz")
        + f"\n0{',3' * 27}\n0.1,{cell}{',3' * 26}\n"
    )
    if value is None:
        with pytest.raises(MotionFileError, match=r"line 3: .* column 2"):
            read_text(tmp_path, "take.csv", text)
    else:
        assert_same(read_text(tmp_path, "take.csv", text).positions[:, 0, 0], torch.tensor([3.0, value]))


def test_a_row_with_only_its_frame_is_a_gap(tmp_path):
    motion = read_text(tmp_path, "take.csv", "frame,time,a_x,a_y,a_z\n0,0,1,2,3\n1,0.1\n2,0.2,1,2,3\n")
    assert motion.gaps[:, 0].tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("header", "row", "point"),
    [
        ("", "{points}", "{},"),
        ("", "{n},{points}", "{},0.9,"),
        (",".join(map(str, range(51))), "{points}", "{},"),
        ("," + ",".join(map(str, range(51))), "{n},{points}", "{},"),
        ("x,y,z", "{points}", "{}\n"),
        (",".join(f"{n}_{a}" for n in ["face_0", *map("pose_{}".format, range(17))] for a in "xyz"),
         "7,7,7,{points}", "{},"),
    ],
    ids=["bare", "scores", "pandas", "pandas with an index", "a row a point", "holistic"],
)  # fmt: skip
def test_a_layout_makes_sense_of_unnamed_columns(tmp_path, header, row, point):
    poses = torch.arange(2.0, 2 + 4 * 17 * 3).view(4, 17, 3)
    cells = ["".join(point.format(",".join(map(str, xyz))) for xyz in pose)[:-1] for pose in poses.tolist()]
    text = "\n".join([header, *(row.format(n=n, points=points) for n, points in enumerate(cells))])
    (tmp_path / "take.csv").write_text(text)
    assert_same(read_motion(tmp_path / "take.csv", 30, layout="coco17").positions, poses)


def test_bones_relative_to_their_parents_are_refused(tmp_path):
    with pytest.raises(MotionFileError, match=r"relative.*Motive in global"):
        read_text(tmp_path, "take.csv", FILES["motive.csv"][0].replace("Global", "Local"))


def test_people_in_a_table_are_kept_apart_and_must_be_chosen(tmp_path):
    text = "time,person_id,joint,x,y,z\n" + rows("{t},7,a,{a}\n{t},7,b,{b}\n{t},9,a,{b}\n{t},9,b,{a}")
    with pytest.raises(MotionFileError, match=r"2 people.*--person.*'7', '9'"):
        read_text(tmp_path, "two.csv", text)
    assert_same(read_motion(tmp_path / "two.csv", person="9").positions, POINTS.flip(1))
    assert_same(read_people(tmp_path / "two.csv")[0].positions, POINTS)


def test_equal_names_in_different_groups_are_told_apart(tmp_path):
    text = "time,type,landmark,x,y,z\n" + rows("{t},pose,0,{a}\n{t},pose,1,{a}\n{t},face,0,{b}")
    assert read_text(tmp_path, "take.csv", text).skeleton.names == ("0", "1", "face_0")


def test_a_new_tracking_number_is_no_new_person(tmp_path):
    text = "time,TrackingID,a_x,a_y,a_z,b_x,b_y,b_z\n" + rows("{t},{n},{a},{b}")
    assert_same(read_text(tmp_path, "one.csv", text).positions, POINTS)


def timed(times, title="", frames=False):
    lines = [f"{frame},{time},{frame + 1},1,1\n" for frame, time in times]
    return title + ("frame" if frames else "row") + ",time,a_x,a_y,a_z\n" + "".join(lines)


@given(
    st.sampled_from([24, 30, 60, 72, 90, 100, 120, 240]),
    st.integers(2, 6),
    st.integers(0, 500),
    st.booleans(),
)
def test_rounded_times_never_change_the_rate_or_invent_gaps(tmp_path, rate, digits, start, stated):
    times = [(frame, f"{(start + frame) / rate:.{digits}f}") for frame in range(300)]
    motion = read_text(tmp_path, "take.csv", timed(times, f"fps: {rate}\n" * stated))
    assert (motion.fps, len(motion), motion.gaps.any()) == (rate, 300, False)


@pytest.mark.parametrize(
    ("rate", "frames", "title"), [(100, False, ""), (90, True, ""), (90, False, "fps: 90\n")]
)
def test_a_lost_row_among_rounded_times_is_a_gap(tmp_path, rate, frames, title):
    times = [(frame, f"{frame / rate:.2f}") for frame in range(200) if frame != 99]
    motion = read_text(tmp_path, "take.csv", timed(times, title, frames))
    assert (motion.fps, motion.gaps.nonzero().tolist()) == (rate, [[99, 0]])


@pytest.mark.parametrize(("fps", "expected"), [(None, 14), (30, 30)])
def test_uneven_times_are_resampled_by_the_times(tmp_path, fps, expected):
    times = np.cumsum(np.random.default_rng(0).uniform(0.04, 0.093, 100)).round(4)
    times[60:] += 1
    with pytest.warns(UserWarning, match="uneven"):
        motion = read_text(
            tmp_path, "take.csv", "t,a_x,a_y,a_z\n" + "".join(f"{t},{t},1,1\n" for t in times), fps
        )
    clock = times[0] + torch.arange(len(motion)) / expected
    lost = (clock > times[59]) & (clock < times[60])
    assert motion.fps == expected
    assert_same(motion.positions[:, 0, 0], clock.masked_fill(lost, torch.nan))


@pytest.mark.parametrize(("scale", "unit"), [(1e3, "milliseconds"), (1e6, "microseconds"), (1e7, "100 ns")])
def test_times_in_an_unnamed_unit_are_read_with_a_note(tmp_path, scale, unit):
    with pytest.warns(UserWarning, match=unit):
        motion = read_text(
            tmp_path, "take.csv", timed((n, round(scale * (1.7e9 + n / 25))) for n in range(50))
        )
    assert motion.fps == 25


def test_a_rate_that_contradicts_the_file_or_its_times_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="50 frames a second, which contradicts the 25"):
        assert read_text(tmp_path, "take.csv", CSV, fps=25).fps == 50
    with pytest.warns(UserWarning, match=r"states 100 .* times give 50"):
        assert read_text(tmp_path, "take.csv", "fps: 100\n" + CSV).fps == 50
    assert read_text(tmp_path, "take.csv", "fps: 100\n" + CSV, fps=100).fps == 100


def test_a_marker_that_is_always_zero_is_lost_unless_the_body_is_centred_on_it(tmp_path):
    skeleton = Skeleton(["pelvis", "head", "left_knee", "right_knee"], [-1] * 4)
    pose = torch.tensor([[0.0, 0, 0], [0, 6, 0], [1, -4, 0], [-1, -4, 0]])
    for height, lost in ((0, False), (9, True)):
        positions = (pose + torch.tensor([0, height, 0])).repeat(5, 1, 1)
        positions[:, 0] = 0
        write_motion(Motion(positions, 30, skeleton), tmp_path / "take.csv")
        assert read_motion(tmp_path / "take.csv").gaps.all(0).tolist() == [lost, False, False, False]


@pytest.mark.parametrize("extension", ["csv", "trc"])
def test_written_names_stay_text_at_any_separator_and_come_back(tmp_path, extension):
    names = ["a;=1+1;", "b,@c", 'd;"=e', "-f", "Hips_rot", "g h"]
    motion = sway(4, 59.94, skeleton=Skeleton(names, [-1] * 6), units="m")
    motion.positions[2, 1] = torch.nan
    write_motion(motion, path := tmp_path / f"take.{extension}")
    line = path.read_text().splitlines()[0 if extension == "csv" else 3]
    for mark in ",;\t":
        assert not any(cell.strip('" ').startswith(tuple("=+-@")) for cell in line.split(mark))
    again = read_motion(path)
    assert (again.skeleton, again.fps, again.units) == (motion.skeleton, 59.94, "m")
    assert_same(again.positions, motion.positions, atol=0)


def test_a_written_trc_has_a_unit_that_opensim_knows(tmp_path):
    write_motion(sway(units="in"), tmp_path / "take.trc")
    assert_same(read_motion(tmp_path / "take.trc").positions, 25.4 * sway().positions, atol=0.01)
    with pytest.warns(UserWarning, match="mm suits"):
        write_motion(sway(units=None), tmp_path / "take.trc")
    assert (tmp_path / "take.trc").read_text().splitlines()[2] == "30\t30\t60\t3\tmm\t30\t1\t60"
