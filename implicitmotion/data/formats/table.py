"""Tables of positions, with a row for each frame or for each point. dialects.py says how makers differ."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from implicitmotion.data.formats import dialects
from implicitmotion.data.formats.clock import even_frames
from implicitmotion.data.formats.columns import Header, is_position, read_header
from implicitmotion.data.formats.dialects import DIALECTS, SECONDS
from implicitmotion.data.formats.limits import MAX_PEOPLE, MotionFileError, NotMotionError, check_size
from implicitmotion.data.formats.markers import distinct, mark_gaps, marker_motion
from implicitmotion.data.formats.rows import Rows, split_cells
from implicitmotion.data.formats.text import TITLE_LINES, Block, Lines, escape, open_lines
from implicitmotion.data.motion import MILLIMETRES, Motion

_SECTIONS = {title.lower(): rank for dialect in DIALECTS for rank, title in enumerate(dialect.sections)}
_SECTION = re.compile(rf'"?({"|".join(_SECTIONS)})[\s",;]*', re.IGNORECASE)
# A colon comes before milliseconds in some loggers' times, but before two digits of frames in a timecode.
_TIME_OF_DAY = re.compile(r"(?:\S+ )?(?:(\d+):)?(\d+):(\d\d)(?:(?:[.,]|:(?=\d{3}))(\d+))?(?: ?([AP])M)?")


class _Codes(dict[str, float]):
    """Numbers the words of a column in the order in which they first come."""

    def __init__(self) -> None:
        self.words: dict[str, float] = {}

    def __missing__(self, cell: str) -> float:
        word = re.sub(r"^(\d+)\.0$", r"\1", cell.strip())  # pandas may write 12 as 12.0
        return self.setdefault(cell, self.words.setdefault(word, float(len(self.words))))


def read_table(path: Path, fps: float | None, joints: int | None = None) -> dict[str, Motion]:
    """Each person's unconnected points. `joints` is their number, for a table that has no header."""
    start = _find_section(path)
    with open_lines(path) as lines:
        while lines.number < start:
            line = lines.expect("a section")
        if start:
            lines.put_back(line)
            lines.until = _SECTION
        header = read_header(lines, joints)
        first = next(lines.blocks(header.delimiter), None)
        texts = first.texts if first else []
        # Where each point has a row of its own, rows are short and one frame may have hundreds.
        texts = texts[:600] if len(header.columns) < 30 else texts[:: 1 + len(texts) // 30]
        sample = [split_cells(text, header.delimiter) for text in texts]
        roles = _find_roles(header, [row + [""] * (len(header.columns) - len(row)) for row in sample])
        if not header.points:
            raise NotMotionError(path, "it holds only quaternions, which are no positions.")
        codes: dict[str, _Codes] = {role: _Codes() for role in roles if role not in ("time", "frame")}
        positions, others, places = _read_rows(lines, header, first, roles, codes, sample)
        for code in codes.values():
            check_size(path, 0, len(code))
            lines.to_name("".join(code))

    people, total = {}, 0
    for person, rows in _split_people(path, others, codes):
        names, frames = list(header.points), positions[rows]
        own, lines_read = {role: values[rows] for role, values in others.items()}, places[rows]
        if "point" in roles:
            names, frames, starts = _pivot(path, frames[:, 0], own, codes, lines_read)
            own, lines_read = {role: values[starts] for role, values in own.items()}, lines_read[starts]
        elif joints and not roles and len(names) == 1 and len(frames) % joints == 0:
            # With nothing but x, y and z, the rows go through the layout's joints in turn.
            names, frames = [f"joint_{joint}" for joint in range(joints)], frames.reshape(-1, joints, 3)
        unit = header.columns[roles["time"]].unit.lower() if "time" in roles else ""
        frames, rate = even_frames(
            path,
            mark_gaps(frames, names),
            lines_read,
            times=own.get("time"),
            numbers=own.get("frame"),
            stated=header.rate,
            fps=fps,
            tick=SECONDS.get(unit),
        )
        check_size(path, total := total + len(frames), len(names))
        people[person] = marker_motion(frames, rate, names, header.units)
    return people


def _find_section(path: Path) -> int:
    """The line of the best section's title, in a file that holds several tables; else 0."""
    with open_lines(path) as lines:
        if not any(_SECTION.fullmatch(line) for line in islice(lines, TITLE_LINES // 10)):
            return 0
    with open_lines(path) as lines:
        titles = (
            (_SECTIONS[match[1].lower()], number)
            for block in lines.blocks()
            for number, text in zip(*block, strict=True)
            if (match := _SECTION.fullmatch(text))
        )
        best = (len(_SECTIONS), 0)
        while best[0] and (title := next(titles, None)):
            best = min(best, title)
        return best[1]


def _find_roles(header: Header, sample: list[list[str]]) -> dict[str, int]:
    """The columns of the time, frame, person and point, judged by a sample of rows.

    It also completes the header with what only the rows show, and drops its quaternions.
    """

    def cells(column: int) -> list[str]:
        return [row[column].strip() for row in sample]

    def filled(pattern: re.Pattern[str]) -> list[int]:
        return [c for c in header.find(pattern) if any(cell not in ("", "NA", "nan") for cell in cells(c))]

    for name, columns in list(header.points.items()):
        if len(columns) == 4 and _is_quaternion([[row[column] for column in columns] for row in sample[:50]]):
            del header.points[name]
    for name in list(header.points):
        if (twin := dialects.WORLD.sub("", name)) != name:
            header.points.pop(twin or "joint", None)
    # Some loggers repeat the same labels for each point, and put its name in a cell of every row.
    tags = [set(cells(c)) - {""} for c in filled(dialects.POINT)]
    if len(tags) == len(header.points) > 3 and all(len(tag) == 1 for tag in tags):
        header.points = dict(zip(distinct([tag.pop() for tag in tags]), header.points.values(), strict=True))
    # A rate that changes from row to row is how fast the script ran, and not the video's.
    for rates in (set(cells(c)) for c in filled(dialects.RATE)):
        if len(rates) == 1 and re.fullmatch(r"\d{1,4}(\.\d+)?", rate := rates.pop()):
            header.rate = header.rate or float(rate)
    timed = [c for c in filled(dialects.TIME) if header.columns[c].unit.lower() in ("", *SECONDS)]
    found = {"time": timed, "frame": filled(dialects.FRAME), "person": filled(dialects.PERSON)}
    roles = {role: columns[0] for role, columns in found.items() if columns}

    # A row for each point shows in a column of names that varies within a frame, or starts again.
    clock = roles.get("frame", roles.get("time"))
    repeats = clock is None or len(set(cells(clock))) < len(sample)
    naming = [c for c in filled(dialects.POINT) if len(set(cells(c))) > 1] if len(header.points) < 4 else []
    if clock is None:
        naming = [c for c in naming if len(set(cells(c))) < len(sample)]
    if naming and repeats:
        groups = filled(dialects.GROUP)
        roles["point"] = max(
            naming, key=lambda c: (c not in groups, len(set(cells(c))), not cells(c)[0][:1].isdigit())
        )
        groups = [column for column in groups if column != roles["point"]]
        roles |= {f"group {count}": column for count, column in enumerate(groups[:2])}
        best = max(header.points, key=lambda name: bool(dialects.WORLD.search(name)), default=None)
        header.points = {name: columns for name, columns in header.points.items() if name == best}
    return roles


def _is_quaternion(rows: list[list[str]]) -> bool:
    """Whether x, y, z and w have a length of 1. Otherwise w is a confidence or a homogeneous 1."""
    try:
        values = np.array([[float(c.replace(",", ".")) for c in row] for row in rows if all(row)]).clip(-9, 9)
    except ValueError:
        return False
    lengths = np.linalg.norm(values.reshape(-1, 4), axis=1)
    return bool((lengths > 0).any() and (np.abs(lengths[lengths > 0] - 1) < 0.02).all())


def _read_rows(
    lines: Lines,
    header: Header,
    first: Block | None,
    roles: dict[str, int],
    codes: dict[str, _Codes],
    sample: list[list[str]],
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """Positions (N, J, 3), the values of each role (N,) and the rows' line numbers."""
    words: dict[int, Callable[[str], float]] = {roles[role]: code.__getitem__ for role, code in codes.items()}
    for role in roles.keys() & {"time", "frame"}:
        cell = "".join(sample[0][roles[role] :][:1])
        if re.search(r":|\d-\d|\d\.[a-z]{3}|[a-z]{3}_?\d", cell):
            words[roles[role]] = _read_clock if role == "time" else _read_frame_name
    coordinates = [column for columns in header.points.values() for column in columns[:3]]
    end, width, ragged = len(coordinates), len(header.columns), header.dialect.ragged
    rows = Rows(
        lines,
        header.delimiter,
        width,
        len(header.points),
        coordinates + list(roles.values()),
        gaps=True,
        # A script that finds nobody in a frame may write only the cells before the first coordinate.
        may_stop_at=range(2, width) if ragged else range(1, min(coordinates) + 1),
        may_run_on=ragged,
        words=words,
    )
    blocks = [(v[:, :end].astype(np.float32), v[:, end:].copy(), places) for v, places in rows.read(first)]
    positions, others, places = map(np.concatenate, zip(*blocks, strict=True))
    return positions.reshape(len(positions), -1, 3), dict(zip(roles, others.T, strict=True)), places


@lru_cache(maxsize=1)
def _read_clock(cell: str) -> float:
    """The seconds in a time of day or a date. NaN for a timecode, whose rate is not stated."""
    try:
        if "-" in cell:
            return datetime.fromisoformat(cell.strip()).replace(tzinfo=UTC).timestamp()
    except ValueError:
        pass
    if not (match := _TIME_OF_DAY.fullmatch(cell.strip())) or not (match[1] or match[4]):
        return math.nan
    hours = float(match[1] or 0)
    hours = hours % 12 + 12 * (match[5] == "P") if match[5] else hours
    return 3600 * hours + 60 * float(match[2]) + float(f"{match[3]}.{match[4] or 0}")


def _read_frame_name(cell: str) -> float:
    """The number in a name such as `frame_0012.jpg`."""
    return float(next(reversed(re.findall(r"\d{1,15}", cell)), "nan"))


def _split_people(
    path: Path, values: dict[str, np.ndarray], codes: dict[str, _Codes]
) -> Iterator[tuple[str, np.ndarray | slice]]:
    """Each person's rows. A tracker that loses someone gives a new number, which is no new person."""
    if (count := len(codes["person"].words) if "person" in codes else 1) > 1:
        clock = values.get("frame", values.get("time"))
        changes = np.diff(values["person"]) != 0
        if clock is None or (changes.sum() >= count or (np.diff(clock)[changes] <= 0).any()):
            if count > MAX_PEOPLE:
                raise MotionFileError(path, f"its people are over the limit of {MAX_PEOPLE}.")
            for code, name in enumerate(codes["person"].words):
                if len(rows := np.flatnonzero(values["person"] == code)):
                    yield name, rows
            return
    yield "0", slice(None)


def _pivot(
    path: Path,
    points: np.ndarray,
    values: dict[str, np.ndarray],
    codes: dict[str, _Codes],
    places: np.ndarray,
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """From a row for each point (N, 3): the names, positions (T, J, 3) and each frame's first row."""
    roles = sorted(role for role in codes if role != "person")  # the groups, then the point
    words = [list(codes[role].words) for role in roles]
    sizes = list(map(len, words))
    keys = np.ravel_multi_index([values[role].astype(np.int64) for role in roles], sizes)
    keys, joint = np.unique(keys, return_inverse=True)
    check_size(path, 0, len(keys))
    labels = [
        [own[code] for own, code in zip(words, key, strict=True)]
        for key in np.transpose(np.unravel_index(keys, sizes))
    ]
    # The first group to use a name keeps it, and later ones put their own before it.
    first = {label[-1]: label for label in labels[::-1]}
    names = [label[-1] if first[label[-1]] is label else "_".join(label) for label in labels]
    if all(name.isdecimal() and len(name) < 9 for name in names):
        order = np.argsort([int(name) for name in names])
        names, joint = [names[index] for index in order], np.argsort(order)[joint]

    clock = values.get("frame", values.get("time"))
    if clock is None or len(np.unique(clock)) > 0.6 * len(clock):  # none, or one that each row reads afresh
        clock = np.cumsum(joint == joint[0])
    _, starts, frame = np.unique(clock, return_index=True, return_inverse=True)
    check_size(path, len(starts), len(names))
    cell = frame * len(names) + joint
    if (twice := np.bincount(cell)[cell] > 1).any():
        row = np.flatnonzero(cell == cell[twice.argmax()])[1]
        cause = (
            f"{names[joint[row]]!r:.60} comes twice in one frame. For several people, add a person column."
        )
        raise MotionFileError(path, cause, int(places[row]))
    positions = np.full((len(starts), len(names), 3), np.nan, np.float32)
    positions[frame, joint] = points
    return names, positions, starts


def write_csv(motion: Motion, path: Path) -> None:
    """Write `time,<joint>_x,...`, with the unit in brackets where it is known and gaps left empty."""
    labels = ["time"]
    for name in motion.skeleton.names:
        # A unit tells the reader that a joint called "Hips_rot" is a point all the same.
        unit = motion.units if motion.units in MILLIMETRES or is_position(name) else "length"
        labels += [f"{escape(name)}_{axis}" + (f" ({unit})" if unit else "") for axis in "xyz"]
    quoting: Literal[0, 1] = csv.QUOTE_ALL if re.search(r"[;=+@|]", "".join(labels)) else csv.QUOTE_MINIMAL
    row = ",".join(["%.12g"] + ["%.9g"] * (len(labels) - 1)) + "\n"
    with path.open("w", encoding="utf-8", newline="") as handle:
        csv.writer(handle, quoting=quoting, lineterminator="\n").writerow(labels)
        for frame, pose in enumerate(motion.positions.detach().cpu().flatten(1).double().numpy()):
            handle.write(re.sub(r"nan|-?inf", "", row % (frame / motion.fps, *pose.tolist())))
