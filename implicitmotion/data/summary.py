"""What a clip holds, for programs and for people."""

from typing import Any

from implicitmotion.data.calibration import calibration_frames
from implicitmotion.data.motion import Motion
from implicitmotion.data.rigs import HUMANOID, JointMapping, Match, find_joints, find_people, up_axis


def summarise(motion: Motion, mapping: JointMapping | None = None) -> dict[str, Any]:
    """A clip's facts as plain values. `gaps` counts the missing frames of each joint that has any.

    `humanoid` gives the points behind each of that model's joints, or is None with the reason in `problem`.
    """
    try:
        match, problem = find_joints(HUMANOID, motion, mapping, stand_ins=True), None
    except ValueError as error:
        match, problem = None, str(error)
    gaps, names = motion.gaps, motion.skeleton.names
    return {
        "frames": len(motion),
        "fps": motion.fps,
        "seconds": motion.seconds,
        "units": motion.units,
        "joints": len(names),
        "joint_names": list(names),
        "parents": list(motion.skeleton.parents),
        "gaps": {name: count for name, count in zip(names, gaps.sum(0).tolist(), strict=True) if count},
        "frames_with_gaps": int(gaps.any(1).sum()),
        "calibration_frames": calibration_frames(motion),
        "people": list(find_people(motion.skeleton)),
        "up": up_axis(motion, mapping),
        "humanoid": match and match.names(),
        "stand_ins": list(match.stand_ins if match else ()),
        "problem": problem,
    }


def describe(motion: Motion, mapping: JointMapping | None = None) -> str:
    """The same facts as text, with the joints as an indented tree."""
    facts, skeleton = summarise(motion, mapping), motion.skeleton
    gaps = f"{facts['frames_with_gaps']} frames, in {len(facts['gaps'])} joints" if facts["gaps"] else "none"
    lines = [
        f"Length  {len(motion)} frames, {motion.seconds:.2f} s",
        f"Rate    {motion.fps:g} fps",
        f"Units   {_printable(motion.units or 'not stated in the file')}",
        f"Gaps    {gaps}",
    ]
    if facts["calibration_frames"]:
        lines.append(f"Start   {facts['calibration_frames']} frame(s) of a calibration pose, not trained on")
    if facts["up"]:
        lines.append(f"Up      {facts['up']}")
    lines.append(f"Joints  {len(skeleton)}{', unconnected' if max(skeleton.parents) < 0 else ''}")
    pending = [joint for joint, parent in enumerate(skeleton.parents) if parent < 0][::-1]
    while pending:
        joint = pending.pop()
        name = skeleton.names[joint]
        missing = f"  (missing in {facts['gaps'][name]} frames)" if name in facts["gaps"] else ""
        lines.append(f"{'  ' * (skeleton.depths[joint] + 1)}{_printable(name)}{missing}")
        pending.extend(reversed(skeleton.children[joint]))
    lines.append(f"For the humanoid model: {_printable(facts['problem'] or '')}".rstrip())
    for joint, points in (facts["humanoid"] or {}).items():
        source = f"{'derived from ' * (len(points) > 1)}{_printable(', '.join(points))}"
        lines.append(
            f"  {joint:15} {'absent; a stand-in is used' if joint in facts['stand_ins'] else source}"
        )
    return "\n".join(lines)


def describe_match(match: Match) -> str:
    """One line that says which joints were matched, and which were derived from what."""
    names = {joint: points for joint, points in match.names().items() if joint not in match.stand_ins}
    derived = [f"{joint} from {', '.join(points)}" for joint, points in names.items() if len(points) > 1]
    line = f"Matched {len(names) - len(derived)} of the model's {len(match.wanted)} joints"
    return _printable(f"{line}, and derived {'; '.join(derived)}." if derived else f"{line}.")


def _printable(text: str) -> str:
    """Text from a file must not send control codes to a terminal."""
    return text if text.isprintable() else repr(text)
