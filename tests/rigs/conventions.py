"""Rigs in the conventions of common tools, with the joints that play each humanoid role.

A tree is written as chains separated by ";", each starting at a joint that is already known. A "*" marks
the joints to be found, which come in the order pelvis, head, hip, knee, ankle, shoulder, elbow, wrist;
"{}" stands for each side in turn.
"""

import torch
from scipy.spatial.transform import Rotation

from implicitmotion.data import Skeleton
from implicitmotion.data.rigs import HUMANOID

WORDS, LOWER, LETTERS, CAPITALS = ("Left", "Right"), ("left", "right"), ("l", "r"), ("L", "R")
MIXAMO = (
    "*Hips Spine Spine1 Spine2 Neck *Head HeadTop_End; Hips *{}UpLeg *{}Leg *{}Foot {}ToeBase {}Toe_End;"
    "Spine2 {}Shoulder *{}Arm *{}ForeArm *{}Hand {}HandIndex1 {}HandIndex2; {}Hand {}HandThumb1"
)
CONVENTIONS = {
    "mixamo": (WORDS, MIXAMO, "mixamorig:"),
    "prefixed": (WORDS, MIXAMO, "Character1_"),
    "motionbuilder": (
        WORDS,
        "Reference *Hips Spine Neck *Head; Hips *{}UpLeg {}UpLegRoll *{}Leg {}LegRoll *{}Foot;"
        "Spine {}Shoulder *{}Arm {}ArmRoll *{}ForeArm {}ForeArmRoll *{}Hand",
    ),
    "neuron": (
        WORDS,
        "*Hips Spine Spine1 Spine2 Spine3 Neck *Head; Hips *{}UpLeg *{}Leg *{}Foot;"
        "Spine3 {}Shoulder *{}Arm *{}ForeArm *{}Hand {}InHandIndex {}HandIndex1",
    ),
    "smpl": (
        LOWER,
        "*pelvis spine1 spine2 spine3 neck *head; pelvis *{}_hip *{}_knee *{}_ankle {}_foot;"
        "spine3 {}_collar *{}_shoulder *{}_elbow *{}_wrist {}_hand",
    ),
    "smpl-fbx": (
        CAPITALS,
        "root *Pelvis Spine1 Neck *Head; Pelvis *{}_Hip *{}_Knee *{}_Ankle {}_Foot;"
        "Spine1 {}_Collar *{}_Shoulder *{}_Elbow *{}_Wrist {}_Hand",
        "m_avg_",
    ),
    "snake-collar": (
        LOWER,
        "*pelvis chest neck *head; pelvis {}_hip *{}_thigh *{}_knee *{}_ankle;"
        "chest {}_shoulder *{}_upper_arm *{}_elbow *{}_wrist",
    ),
    "xsens": (
        WORDS,
        "*Pelvis L5 L3 T12 T8 Neck *Head; Pelvis *{}UpperLeg *{}LowerLeg *{}Foot {}Toe;"
        "T8 {}Shoulder *{}UpperArm *{}ForeArm *{}Hand",
    ),
    "xsens-bvh": (
        WORDS,
        "*Hips Chest Chest2 Neck *Head; Hips *{}Hip *{}Knee *{}Ankle {}Toe;"
        "Chest2 {}Collar *{}Shoulder *{}Elbow *{}Wrist",
    ),
    "rokoko": (
        WORDS,
        "Root *Hips Spine1 Spine2 Neck *Head; Hips *{}Thigh *{}Shin *{}Foot {}Toe;"
        "Spine2 {}Shoulder *{}Arm *{}ForeArm *{}Hand {}Finger1Metacarpal",
    ),
    "daz": (
        LETTERS,
        "*hip abdomen chest neck *head; hip {}Buttock *{}Thigh *{}Shin *{}Foot;"
        "chest {}Collar *{}Shldr *{}ForeArm *{}Hand {}Thumb1",
    ),
    "genesis": (
        LETTERS,
        "hip *pelvis; hip abdomenLower chestUpper neckLower neckUpper *head;"
        "pelvis *{}ThighBend {}ThighTwist *{}Shin *{}Foot {}Metatarsals;"
        "chestUpper {}Collar *{}ShldrBend {}ShldrTwist *{}ForearmBend {}ForearmTwist *{}Hand {}Carpal1",
    ),
    "unreal": (
        LETTERS,
        "root *pelvis spine_01 spine_02 neck_01 *head; root ik_foot_root ik_foot_{};"
        "root ik_hand_gun ik_hand_{};"
        "pelvis *thigh_{} *calf_{} *foot_{} ball_{}; thigh_{} thigh_twist_01_{}; calf_{} calf_knee_{};"
        "foot_{} ankle_fwd_{}; spine_02 clavicle_{} *upperarm_{} *lowerarm_{} *hand_{};"
        "lowerarm_{} wrist_inner_{}; upperarm_{} upperarm_bicep_{}",
    ),
    "biped": (
        CAPITALS,
        "~ *~Pelvis ~Spine ~Spine1 ~Neck *~Head ~HeadNub; ~ ~Footsteps;"
        "~Spine *~{}~Thigh *~{}~Calf *~{}~Foot;"
        "~Neck ~{}~Clavicle *~{}~UpperArm *~{}~Forearm *~{}~Hand ~{}~Finger0",
        "Bip01",
    ),
    "character-creator": (
        CAPITALS,
        "BoneRoot Hip *Pelvis; Hip Waist Spine01 NeckTwist01 *Head; Pelvis *{}_Thigh *{}_Calf *{}_Foot;"
        "{}_Calf {}_KneeShareBone; Spine01 {}_Clavicle *{}_Upperarm *{}_Forearm *{}_Hand;"
        "{}_Forearm {}_ElbowShareBone",
        "CC_Base_",
    ),
    "rigify": (
        CAPITALS,
        "*spine spine.001 spine.002 spine.003 spine.004 spine.005 *spine.006; spine pelvis.{};"
        "spine *thigh.{} *shin.{} *foot.{} toe.{}; spine.003 shoulder.{} *upper_arm.{} *forearm.{} *hand.{}",
    ),
    "auto-rig-pro": (
        LETTERS,
        "*root.x spine_01.x neck.x *head.x; root.x *thigh_stretch.{} *leg_stretch.{} *foot.{};"
        "spine_01.x shoulder.{} *arm_stretch.{} *forearm_stretch.{} *hand.{}; arm_stretch.{} arm_twist.{}",
    ),
    "motive": (
        CAPITALS,
        "*Hip Ab Chest Neck *Head; Hip *{}Thigh *{}Shin *{}Foot {}Toe;"
        "Chest {}Shoulder *{}UArm *{}FArm *{}Hand",
        "Skeleton_",
    ),
    "vrm": (
        CAPITALS,
        "Root *C_Hips C_Spine C_Chest C_Neck *C_Head; C_Hips *{}_UpperLeg *{}_LowerLeg *{}_Foot;"
        "C_Chest {}_Shoulder *{}_UpperArm *{}_LowerArm *{}_Hand",
        "J_Bip_",
    ),
    "mocopi": (
        LETTERS,
        "*root torso_1 torso_7 neck_1 *head; root *{}_up_leg *{}_low_leg *{}_foot {}_toes;"
        "torso_7 {}_shoulder *{}_up_arm *{}_low_arm *{}_hand",
    ),
    "kinect": (
        WORDS,
        "*SpineBase SpineMid SpineShoulder Neck *Head; SpineBase *Hip{} *Knee{} *Ankle{} Foot{};"
        "SpineShoulder *Shoulder{} *Elbow{} *Wrist{} Hand{} HandTip{}",
    ),
    "azure": (
        ("LEFT", "RIGHT"),
        "*PELVIS SPINE_NAVEL SPINE_CHEST NECK *HEAD NOSE; PELVIS *HIP_{} *KNEE_{} *ANKLE_{} FOOT_{};"
        "SPINE_CHEST CLAVICLE_{} *SHOULDER_{} *ELBOW_{} *WRIST_{} HAND_{}",
    ),
    "openpose": (
        CAPITALS,
        "Neck *MidHip; Neck *Nose; MidHip *{}Hip *{}Knee *{}Ankle {}Heel; Neck *{}Shoulder *{}Elbow *{}Wrist",
    ),
    "opensim": (
        LETTERS,
        "ground *pelvis torso *skull; pelvis *femur_{} *tibia_{} *talus_{} calcn_{};"
        "torso *humerus_{} *ulna_{} radius_{} *hand_{}",
    ),
    "leg-is-thigh": (
        WORDS,
        "*Hips Chest Neck *Head; Hips *{}Leg *{}Shin *{}Foot; Chest {}Shoulder *{}Arm *{}ForeArm *{}Hand",
    ),
    "numbered-limbs": (
        CAPITALS,
        "*Pelvis Ribs Neck *Head; Pelvis *{}Leg1 *{}Leg2 *{}LegAnkle;"
        "Ribs {}ArmCollar *{}Arm1 *{}Arm2 *{}ArmPalm",
    ),
    "glued": (
        LOWER,
        "*hips spine neck *head; hips *{}upleg *{}leg *{}foot; spine {}shoulder *{}arm *{}forearm *{}hand",
    ),
    "unknown-elbow": (
        CAPITALS,
        "*Hips Spine *Head; Hips *Thigh_{} *Knee_{} *Foot_{}; Spine *Arm_{} *Coude_{} *Hand_{}",
    ),
}
ROLES = ("pelvis", "head", "hip", "knee", "ankle", "shoulder", "elbow", "wrist")


def build(convention):
    """The convention's skeleton, and the name of its joint for each of HUMANOID's."""
    sides, tree, *prefix = CONVENTIONS[convention]
    parents, expected = {}, {}
    for side, spelling in zip(LOWER, sides, strict=True):
        roles = iter(ROLES)
        for chain in tree.split(";"):
            parent = None
            for word in chain.split():
                name = ("".join(prefix) + word.lstrip("*").replace("{}", spelling).replace("~", " ")).strip()
                parents.setdefault(name, parent)
                parent = name
                if word.startswith("*"):
                    role = next(roles)
                    expected[f"{side}_{role}" if "{}" in word else role] = name
    names = list(parents)
    skeleton = Skeleton(names, [names.index(parent) if parent else -1 for parent in parents.values()])
    return skeleton, [expected[name] for name in HUMANOID.names]


_REST = {
    "pelvis": (0, 100, 0),
    "head": (0, 160, 2),
    "hip": (9, 94, 0),
    "knee": (10, 52, 2),
    "ankle": (10, 9, 0),
}
_REST |= {"shoulder": (18, 145, 0), "elbow": (24, 117, -2), "wrist": (27, 92, 4)}


def animate(convention, frames=60, fps=30, seed=0):
    """The convention's skeleton and `(frames, J, 3)` float64 positions of a smooth, rigid-boned wriggle."""
    skeleton, matched = build(convention)
    generator = torch.Generator().manual_seed(seed)
    places = {}
    for role, joint in zip(HUMANOID.names, skeleton.indices(matched), strict=True):
        x, y, z = _REST[role.split("_")[-1]]
        places[joint] = torch.tensor([-x if role.startswith("right") else x, y, z], dtype=torch.float64)
    below = {joint: [] for joint in range(len(skeleton))}
    for joint in reversed(skeleton.order):
        nearest = [places[joint]] if joint in places else below[joint]
        if skeleton.parents[joint] >= 0:
            below[skeleton.parents[joint]] += nearest
    times = torch.arange(frames, dtype=torch.float64)[:, None] / fps
    rest, turns, positions = {}, {}, torch.zeros(frames, len(skeleton), 3, dtype=torch.float64)
    for joint in skeleton.order:
        parent = skeleton.parents[joint]
        nudge, phase = torch.randn(2, 3, generator=generator, dtype=torch.float64)
        start = rest.get(parent, places[skeleton.indices(matched)[0]] + nudge)
        towards = (torch.stack(below[joint]).mean(0) - start) * 0.45 if below[joint] else 4 * nudge
        rest[joint] = places.get(joint, start + towards)
        turn = torch.from_numpy(
            Rotation.from_rotvec((0.15 * torch.sin(3 * times + 3 * phase)).numpy()).as_matrix()
        )
        if parent < 0:
            turns[joint], positions[:, joint] = turn, rest[joint] + times * torch.tensor([20.0, 0, 90])
        else:
            turns[joint] = turns[parent] @ turn
            positions[:, joint] = positions[:, parent] + turns[parent] @ (rest[joint] - start)
    return skeleton, positions
