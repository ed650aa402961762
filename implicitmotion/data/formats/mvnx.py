"""Xsens MVNX files: XML that lists a subject's segments and joints, then every segment's origin by frame."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np

from implicitmotion.data.formats.clock import even_frames
from implicitmotion.data.formats.limits import MAX_PEOPLE, MotionFileError, check_depth, check_size
from implicitmotion.data.formats.markers import distinct
from implicitmotion.data.formats.text import LARGEST
from implicitmotion.data.motion import Motion
from implicitmotion.data.skeleton import Skeleton


@dataclass
class _Subject:
    label: str
    rate: float
    segments: list[str] = field(default_factory=list)
    connectors: list[str] = field(default_factory=list)  # each joint's parent segment, then its child
    poses: list[np.ndarray] = field(default_factory=list)
    frames: list[tuple[float, int]] = field(default_factory=list)  # each pose's index and line


class _Parser:
    """Streams the file, so that only the positions are ever held."""

    def __init__(self, path: Path) -> None:
        self.path, self.xml = path, expat.ParserCreate()
        self.subjects: list[_Subject] = []
        self.open: list[str] = []
        self.frame: dict[str, str] = {}
        self.text: list[str] = []
        self.xml.buffer_text = True
        self.xml.StartElementHandler, self.xml.EndElementHandler = self.start, self.end
        self.xml.EntityDeclHandler = self.refuse_entity

    def refuse_entity(self, *_: object) -> None:
        raise ValueError("it declares XML entities, which no MVNX file does")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.open.append(tag)
        check_depth(self.path, len(self.open))
        if tag == "subject":
            self.subjects.append(_Subject(attributes.get("label", ""), float(attributes.get("frameRate", 0))))
            if len(self.subjects) > MAX_PEOPLE:
                raise ValueError(f"its people are over the limit of {MAX_PEOPLE}")
        elif tag == "segment" and self.open[-3:-1] == ["subject", "segments"]:
            self.subjects[-1].segments.append(attributes.get("label") or "segment")
            check_size(self.path, 0, len(self.subjects[-1].segments))
        elif tag == "frame":
            self.frame = attributes
        elif tag in ("position", "connector1", "connector2") and self.subjects:
            self.text = []
            self.xml.CharacterDataHandler = self.text.append

    def end(self, tag: str) -> None:
        self.open.pop()
        if self.xml.CharacterDataHandler is None:
            return
        self.xml.CharacterDataHandler = None
        subject, text = self.subjects[-1], "".join(self.text)
        if self.open[-3:] == ["subject", "joints", "joint"]:
            subject.connectors.append(text.strip().partition("/")[0])
        # The first frames are calibration poses, of other types.
        elif (
            tag == "position" and self.open[-1:] == ["frame"] and self.frame.get("type", "normal") == "normal"
        ):
            pose = np.array(text.split(), np.float64)
            if len(pose) != 3 * len(subject.segments) or (np.abs(pose) >= LARGEST).any():
                raise ValueError(
                    f"expected {3 * len(subject.segments)} finite numbers, found {len(pose)} values"
                )
            subject.poses.append(pose.astype(np.float32))
            subject.frames.append(
                (float(self.frame.get("index") or len(subject.poses)), self.xml.CurrentLineNumber)
            )
            check_size(self.path, len(subject.poses), len(subject.segments))


def read_mvnx(path: Path, fps: float | None) -> dict[str, Motion]:
    """Each subject's segments in metres. A segment's origin is the joint at its near end."""
    parser = _Parser(path)
    try:
        with path.open("rb") as handle:
            while data := handle.read(2**20):
                parser.xml.Parse(data)
            parser.xml.Parse(b"", True)
    except MotionFileError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        cause = f"it is truncated or no MVNX file ({error!s:.120})."
        raise MotionFileError(path, cause, parser.xml.CurrentLineNumber) from error
    subjects = [subject for subject in parser.subjects if subject.poses and subject.segments]
    if not subjects:
        raise MotionFileError(
            path, "expected a <subject> with frames of <position>. Export positions from MVN."
        )
    people = {}
    for label, subject in zip(distinct([subject.label for subject in subjects]), subjects, strict=True):
        index = {name: joint for joint, name in enumerate(subject.segments)}
        parent_of = dict(zip(subject.connectors[1::2], subject.connectors[::2], strict=False))
        parents = [index.get(parent_of.get(name, ""), -1) for name in subject.segments]
        skeleton = Skeleton(distinct(subject.segments), parents)
        check_depth(path, max(skeleton.depths))
        numbers, places = np.array(subject.frames).T
        poses = np.stack(subject.poses).reshape(len(numbers), -1, 3)
        positions, rate = even_frames(
            path, poses, places, times=None, numbers=numbers, stated=subject.rate, fps=fps
        )
        people[label] = Motion(positions, rate, skeleton, "m")
    return people
