"""Marker sets and keypoints, placed on a synthetic body whose true joints are known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from implicitmotion.data import Motion, Skeleton, read_motion, write_motion
from implicitmotion.data.rigs import HUMANOID, find_joints, find_people, to_humanoid, turn, up_axis
from implicitmotion.models import Retarget, predict
from implicitmotion.models.prediction import last_moment
from tests.rigs.conventions import animate, build
from tests.rigs.models import Drift

# In centimetres, on the left of a standing body: x is left, y up and z forward.
PLACES = {
    "pelvis": (0, 100, 0), "head": (0, 160, 2), "hip": (9, 94, 0), "knee": (10, 52, 2), "ankle": (10, 9, 0),
    "shoulder": (18, 145, 0), "elbow": (24, 117, -2), "wrist": (27, 92, 4),
    "asis": (12, 101, 6), "psis": (5, 103, -11), "sacrum": (0, 103, -11), "trochanter": (17, 93, 0),
    "thigh": (17, 70, 2), "shank": (15, 32, 0), "heel": (10, 4, -6), "toe": (10, 4, 15), "acromion": (18, 149, 0),
    "knee+": (15, 52, 2), "knee-": (5, 52, 2), "ankle+": (14, 8, 0), "ankle-": (6, 10, 0), "arm": (26, 130, 0),
    "elbow+": (27, 117, -2), "elbow-": (21, 117, -2), "wrist+": (27, 92, 7), "wrist-": (27, 92, 1),
    "hand": (28, 83, 5), "brow": (6, 166, 9), "nape": (6, 164, -7), "ear": (7, 161, 1), "nose": (0, 160, 11),
    "top": (0, 174, 1), "c7": (0, 151, -6), "forearm": (29, 104, 1),
}  # fmt: skip
SETS = {
    "plug-in gait": "{}FHD=brow {}BHD=nape C7=c7 {}SHO=acromion {}UPA=arm {}ELB=elbow+ {}FRM=forearm {}WRA=wrist+ "
    "{}WRB=wrist- {}FIN=hand {}ASI=asis {}PSI=psis {}THI=thigh {}KNE=knee+ {}TIB=shank {}ANK=ankle+ "
    "{}HEE=heel {}TOE=toe",
    "plug-in gait's model": "PEL=pelvis HED=head {}FE=knee {}TI=ankle {}CL=shoulder {}HU=elbow {}RA=wrist {}FO=toe",
    "cmu": "S:{}FHD=brow S:{}BHD=nape S:{}SHO=acromion S:{}ELB=elbow+ S:{}WRA=wrist+ S:{}WRB=wrist- S:{}FWT=asis "
    "S:{}BWT=psis S:{}THI=thigh S:{}KNE=knee+ S:{}SHN=shank S:{}ANK=ankle+ S:{}MT5=toe",
    "helen hayes": "Top.Head=top {}.Shoulder=acromion {}.Elbow=elbow+ {}.Wrist=wrist {}.ASIS=asis V.Sacral=sacrum "
    "{}.Thigh=thigh {}.Knee=knee+ {}.Knee.Medial=knee- {}.Shank=shank {}.Ankle=ankle+ {}.Heel=heel {}.Toe=toe",
    "cortex": "Top.Head=top {}.Shoulder=acromion {}.Elbow=elbow+ {}.Wrist=wrist {}.ASIS=asis {}.Thigh=thigh "
    "{}.Knee=knee+ {}.Ankle=ankle+ V_Pelvis_Origin=pelvis V_{}.Hip_JC=hip V_{}.Knee_JC=knee V_{}.Ankle_JC=ankle",
    "clusters": "{}.ASIS=asis V.Sacral=sacrum {}.Thigh.Upper=thigh {}.Shank.Front=shank {}.Heel=heel {}.Toe.Tip=toe "
    "{}.Acromium=acromion {}.Bicep=arm {}.Elbow=elbow+ {}.Wrist.Med=wrist- {}.Wrist.Lat=wrist+ {}.Temple=ear",
    "opensim": "{}ACR=acromion {}SJC=shoulder {}LEL=elbow+ {}MEL=elbow- {}FAradius=wrist+ {}FAulna=wrist- "
    "{}ASI=asis {}PSI=psis {}HJC=hip {}TH1=thigh {}LFC=knee+ {}MFC=knee- {}LMAL=ankle+ {}MMAL=ankle- {}CAL=heel",
    "running": "{}.ASIS=asis {}.PSIS=psis {}.Thigh.Top.Lateral=thigh {}.Shank.Top.Medial=shank {}.Heel.Top=heel "
    "{}.MT1=toe {}AC=acromion {}ELL=elbow+ {}ELM=elbow- {}WRR=wrist+ {}WRU=wrist- {}HEAD=ear",
    "ior": "{}_IAS=asis {}_IPS=psis {}_FTC=trochanter {}_FLE=knee+ {}_FME=knee- {}_FAL=ankle+ {}_TAM=ankle- "
    "{}_SAE=acromion {}_HLE=elbow+ {}_RSP=wrist+ {}_USP=wrist- {}_HEAD=ear CV7=c7",
    "qualisys": "Q_Head{}=ear Q_{}ShoulderTop=acromion Q_{}Arm=arm Q_{}ElbowOut=elbow+ Q_{}WristIn=wrist- "
    "Q_{}WristOut=wrist+ Q_Waist{}Front=asis Q_WaistBack=sacrum Q_{}Thigh=thigh Q_{}KneeOut=knee+ Q_{}Shin=shank "
    "Q_{}AnkleOut=ankle+",
    "motive": "S:Hip=pelvis S:Head=head S:{}Shoulder=c7 S:{}UArm=shoulder S:{}FArm=elbow S:{}Hand=wrist "
    "S:{}Thigh=hip S:{}Shin=knee S:{}Foot=ankle S:{}Shin_2=shank S:{}KneeOut=knee+ S:Waist{}Front=asis",
    "theia": "pelvis_4X4=pelvis head_4X4=head {}_thigh_4X4=hip {}_shank_4X4=knee {}_foot_4X4=ankle "
    "{}_uarm_4X4=shoulder {}_larm_4X4=elbow {}_hand_4X4=wrist",
    "opencap": "Neck=c7 midHip=pelvis {}Hip=hip {}Knee=knee {}Ankle=ankle {}Shoulder=shoulder {}Elbow=elbow "
    "{}Wrist=wrist {}_knee_study=knee+ {}_mknee_study=thigh {}_thigh1_study=thigh {}.ASIS_study=asis",
    "captury": "{}HipPositions=hip {}KneePositions=knee {}AnklePositions=ankle {}ShoulderPositions=shoulder "
    "{}ElbowPositions=elbow {}WristPositions=wrist {}HandEndPositions=hand",
    "freemocap": "body_nose=nose body_{}_ear=ear body_{}_hip=hip body_{}_knee=knee body_{}_ankle=ankle "
    "body_{}_shoulder=shoulder body_{}_elbow=elbow body_{}_wrist=wrist {}_hand_0000=hand",
    "spelt out": "Acromion{}=acromion LateralEpicondyle{}=elbow+ RadialStyloid{}=wrist+ Ear{}=ear "
    "AnteriorSuperiorIliacSpine{}=asis PosteriorSuperiorIliacSpine{}=psis LateralFemoralEpicondyle{}=knee+ "
    "LateralMalleolus{}=ankle+",
    "motive's numbered markers": "S:Hip=pelvis S:Hip_1=asis S:Hip_3=psis S:Head=head " + " ".join(
        "S:{}UArm#=shoulder S:{}FArm#=elbow S:{}Hand#=wrist S:{}Thigh#=hip S:{}Shin#=knee S:{}Foot#=ankle"
        .replace("#", number) for number in ("", "_1", "_2")
    ),
    "axis tips": "pelvis=pelvis head=head {}FEMUR_X=trochanter {}FEMUR_Y=asis {}HJC=hip {}Knee=knee {}Ankle=ankle "
    "{}Shoulder=shoulder {}Elbow=elbow {}Wrist=wrist",
}  # fmt: skip
VELOCITY = torch.tensor([0.5, 0, 4]).double()


def gliding(layout, frames=60, sides=("L", "R")):
    """The points that `layout` names, on a body that moves at a constant velocity."""
    points = {}
    for word in layout.split():
        name, place = word.split("=")
        x, y, z = PLACES[place]
        points |= {name.format(sides[1]): (-x, y, z), name.format(sides[0]): (x, y, z)}
    pose = torch.tensor(list(points.values())).double()
    return Motion(
        pose + torch.arange(frames)[:, None, None] * VELOCITY, 30, Skeleton(points, [-1] * len(points))
    )


JOINTS = "pelvis=pelvis head=head " + " ".join(f"{{}}_{p}={p}" for p in list(PLACES)[2:8])
TRUTH = gliding(JOINTS, sides=("left", "right")).subset(HUMANOID.names)


@pytest.mark.parametrize("name", SETS)
def test_every_set_gives_joints_near_the_true_ones_and_gets_its_own_points_back(name):
    clip = gliding(SETS[name])
    errors = (to_humanoid(clip).positions - TRUTH.positions).norm(dim=-1)
    assert errors.max() < (1e-9 if name in ("motive", "theia", "axis tips") else 7)
    forecast = predict(Drift(), clip, at=1)
    assert forecast.skeleton == clip.skeleton
    torch.testing.assert_close(forecast.positions, clip.positions[30:])


@pytest.mark.parametrize("spelling", ["{part}{side}", "{Part}{Side}_position", "{Part}{Side}.pos"])
def test_a_side_is_found_at_the_end_of_a_word_and_before_a_suffix(spelling):
    names = [
        spelling.format(side=side, part=part, Side=side.title(), Part=part.title()) if side else part
        for side, _, part in (name.rpartition("_") for name in HUMANOID.names)
    ]
    assert find_joints(HUMANOID, Skeleton(names, [-1] * 14)).used == list(range(14))


LEGS = "{}ASI=asis {}PSI=psis {}THI=thigh {}KNE=knee+ {}TIB=shank {}ANK=ankle+ {}HEE=heel {}TOE=toe"


@pytest.mark.parametrize(
    ("more", "absent"), [("", 7), (" {}ACR=acromion", 4), (" {}SHO=shoulder {}ELB=elbow", 2)]
)
def test_a_gait_set_without_arms_is_forecast_with_a_note_but_never_trained_on(more, absent):
    clip = gliding(LEGS + more)
    with pytest.warns(UserWarning, match="no points for .*left_wrist.*stand-ins"):
        torch.testing.assert_close(predict(Drift(), clip, at=1).positions, clip.positions[30:])
    match = find_joints(HUMANOID, clip, stand_ins=True)
    errors = (match.take(clip.positions) - TRUTH.positions).norm(dim=-1)
    assert len(match.stand_ins) == absent
    assert errors[:, :7].max() < 7
    assert errors.max() < 12
    assert up_axis(clip) == "+y"
    with pytest.raises(ValueError, match=r"no joint for .*left_wrist"):
        to_humanoid(clip)


@pytest.mark.parametrize(
    "layout", [LEGS + " {}SHO=acromion {}ELB=elbow+ RWRA=wrist", LEGS[: LEGS.index("{}TIB")]]
)
def test_stand_ins_replace_no_leg_and_no_joint_that_the_other_arm_has(layout):
    with pytest.raises(ValueError, match="no joint for"):
        predict(Drift(), gliding(layout))


def test_a_set_with_wrists_and_no_elbows_keeps_its_wrists():
    clip = gliding(LEGS + " {}SHO=shoulder {}WRI=wrist")
    match = find_joints(HUMANOID, clip, stand_ins=True)
    assert match.stand_ins == ("left_elbow", "right_elbow")
    assert (match.take(clip.positions) - TRUTH.positions)[:, 8:].norm(dim=-1).max() < 5


def test_plug_in_gaits_lower_body_model_gets_hips_beside_its_pelvis():
    clip = gliding("PEL=pelvis {}FE=knee {}TI=ankle {}FO=toe")
    joints = find_joints(HUMANOID, clip, stand_ins=True).take(clip.positions)
    assert (joints - TRUTH.positions)[:, :7].norm(dim=-1).max() < 7


def test_centres_outrank_skin_and_pairs_are_averaged():
    assert find_joints(HUMANOID, gliding(SETS["cortex"])).names()["left_knee"] == ["V_L.Knee_JC"]
    assert find_joints(HUMANOID, gliding(SETS["opencap"])).names()["left_knee"] == ["LKnee"]
    torch.testing.assert_close(to_humanoid(gliding(SETS["ior"])).positions[:, 2], TRUTH.positions[:, 2])


def test_markers_turn_with_their_limbs_and_a_prop_stays_put():
    clip = gliding(SETS["plug-in gait"] + " plate=toe", 15)
    clip.positions[:, -1] = clip.positions[0, -1] + 0.01 * torch.randn(15, 3)
    spin = torch.linalg.matrix_exp(torch.tensor([[0, -1, 2], [1, 0, -0.5], [-2, 0.5, 0]]).double())
    truth = (clip.positions[-1] @ spin + 30).expand(1, 30, -1, -1)
    retarget = Retarget(Drift(), clip, 30)
    posed = retarget.from_model(retarget.match.take(truth), clip.positions[None])
    torch.testing.assert_close(posed[:, :, :-1], truth[:, :, :-1])
    assert (posed[:, :, -1] == clip.positions[-1, -1]).all()


@given(st.integers(0, 1000), st.sampled_from(sorted(SETS)))
def test_derived_joints_follow_rotations_mirrors_shifts_and_units(seed, name):
    clip = gliding(SETS[name], 2)
    axes = torch.linalg.qr(torch.randn(3, 3, generator=torch.Generator().manual_seed(seed)).double()).Q
    axes = axes * 10 * (-1) ** seed
    moved = to_humanoid(Motion(clip.positions @ axes + 7, 30, clip.skeleton))
    torch.testing.assert_close(moved.positions, to_humanoid(clip).positions @ axes + 7)


def test_a_lost_marker_is_passed_over_and_a_mapping_may_average():
    clip = gliding(SETS["cortex"])
    clip.positions[:, clip.skeleton.indices(["V_L.Knee_JC"])] = torch.nan
    clip.positions[30:, clip.skeleton.indices(["V_R.Knee_JC"])] = torch.nan
    assert find_joints(HUMANOID, clip).names()["left_knee"] == ["L.Knee"]
    assert predict(Drift(), clip).subset(["L.Knee", "R.Knee", "R.Ankle"]).positions.isfinite().all()
    assert last_moment(Drift(), clip) == clip.seconds
    head = to_humanoid(clip, {"head": ["L.Shoulder", "R.Shoulder"]}).positions[0, 7]
    assert head.tolist() == [0, 149, 0]


@pytest.mark.parametrize(
    ("spelling", "people"), [("{1}:{0}", ["Ann", "Bo"]), ("{1}_{0}", ["P1", "P2"]), ("{0}_{1}", ["1", "2"])]
)
def test_two_people_are_never_mixed(tmp_path, spelling, people):
    one = gliding(SETS["plug-in gait"])
    names = [spelling.format(name, who) for who in people for name in one.skeleton.names]
    both = Motion(torch.cat([one.positions, one.positions + 200], 1), 30, Skeleton(names, [-1] * len(names)))
    with pytest.raises(ValueError, match=f"--person.*'{people[0]}', '{people[1]}'"):
        predict(Drift(), both)
    write_motion(both, tmp_path / "two.npz")
    second = read_motion(tmp_path / "two.npz", person=people[1])
    torch.testing.assert_close(to_humanoid(second).positions, to_humanoid(one).positions + 200)


def test_two_trees_are_two_people_and_a_prop_is_none():
    rig, _ = build("xsens")
    names = [*rig.names, *(f"{name}_2" for name in rig.names)]
    parents = [*rig.parents, *(parent + len(rig) * (parent >= 0) for parent in rig.parents)]
    assert len(find_people(Skeleton(names, parents))) == 2
    match = find_joints(HUMANOID, gliding("Bat:Head=hand " + SETS["cmu"]))
    assert "Bat:Head" not in match.names()["head"]


@pytest.mark.parametrize("axis", ["+x", "+y", "+z", "-x", "-y", "-z"])
def test_the_up_axis_is_found_whichever_it_is(axis):
    skeleton, positions = animate("mixamo")
    assert torch.linalg.det(turn("y", axis)) == pytest.approx(1)
    assert up_axis(Motion(positions @ turn("y", axis), 30, skeleton)) == axis
