"""What a clip holds, for programs and for people."""

from typing import Any

from implicitmotion.data.calibration import calibration_frames
from implicitmotion.data.motion import Motion


def summarise(motion: Motion) -> dict[str, Any]:
    """A clip's facts as plain values. `gaps` counts the missing frames of each joint that has any."""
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
    }


def describe(motion: Motion) -> str:
    """The same facts as text, with the joints as an indented tree."""
    facts, skeleton = summarise(motion), motion.skeleton
    gaps = f"{facts['frames_with_gaps']} frames, in {len(facts['gaps'])} joints" if facts["gaps"] else "none"
    lines = [
        f"Length  {len(motion)} frames, {motion.seconds:.2f} s",
        f"Rate    {motion.fps:g} fps",
        f"Units   {_printable(motion.units or 'not stated in the file')}",
        f"Gaps    {gaps}",
    ]
    if facts["calibration_frames"]:
        lines.append(f"Start   {facts['calibration_frames']} frame(s) of a calibration pose, not trained on")
    lines.append(f"Joints  {len(skeleton)}{', unconnected' if max(skeleton.parents) < 0 else ''}")
    pending = [joint for joint, parent in enumerate(skeleton.parents) if parent < 0][::-1]
    while pending:
        joint = pending.pop()
        name = skeleton.names[joint]
        missing = f"  (missing in {facts['gaps'][name]} frames)" if name in facts["gaps"] else ""
        lines.append(f"{'  ' * (skeleton.depths[joint] + 1)}{_printable(name)}{missing}")
        pending.extend(reversed(skeleton.children[joint]))
    return "\n".join(lines)


def _printable(text: str) -> str:
    """Text from a file must not send control codes to a terminal."""
    return text if text.isprintable() else repr(text)
