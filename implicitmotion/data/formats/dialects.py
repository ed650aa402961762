"""How makers' tables differ, as data for the one table reader. Patterns ignore case."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """Patterns to search for in the lines above a table's header, whose cells are joined by tabs.

    Attributes:
        mark: shows that a file is of this dialect.
        rate, units: their first group is the frame rate, or the unit of length.
        implied_units: the unit where the file states none.
        names: its first group lists the points, for a file that may have no header.
        relative: shows that positions are relative to each bone's parent, which the reader refuses.
        sections: the titles of the tables that one file may hold; the earliest here is read.
        ragged: whether rows may be shorter or longer than the header.
    """

    maker: str
    mark: str
    rate: str = r"\b(?:fps|(?:frame|sampl(?:e|ing))[ _]?rate)(?: ?\(hz\))?\s*[:=\t]\s*([\d.,]+)(?![\w.])"
    units: str = r"^\W*(?:length )?units?\s*[:=\t]\s*(\w+)$"
    implied_units: str | None = None
    names: str | None = None
    relative: str | None = None
    sections: tuple[str, ...] = ()
    ragged: bool = True


_NEXUS = ("Trajectories", "Model Outputs", "Segments", "Objects", "Joints", "Devices", "Events", "Analog")
DIALECTS = (
    Dialect(
        "Vicon Nexus",
        mark=rf"^({'|'.join(_NEXUS)})\n[\d.,]+(\thz)?$",
        rate=rf"^(?:{'|'.join(_NEXUS)})\n([\d.,]+)",
        sections=_NEXUS,
    ),
    Dialect(
        "OptiTrack Motive",
        mark=r"^Format Version\t.*Frame Rate",
        rate=r"^Format Version.*Frame Rate\t([\d.,]+)",  # the last of them is the export's
        units=r"Length Units\t(\w+)",
        relative=r"(?s)Coordinate Space\tLocal.*\tBone(\t|$)",
    ),
    Dialect(
        "Qualisys",
        mark=r"^NO_OF_FRAMES\t",
        rate=r"^FREQUENCY\t([\d.,]+)",
        implied_units="mm",
        names=r"^MARKER_NAMES\t(.+)",
        relative=r"^REFERENCE\tLocal",
    ),
    Dialect(
        "TRC, saved by a spreadsheet",
        mark=r"^DataRate\tCameraRate\t",
        rate=r"^DataRate.*\n([\d.,]+)",
        units=r"^DataRate.*\n(?:\S+\t){4}(\w+)",
    ),
    Dialect("Captury", mark=r"^Recorded at\t"),
    Dialect("any other", mark="", ragged=False),
)


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


# Rows of a header that has several, by the label in their first or second cell: Motive and DeepLabCut.
NAME_ROW = _pattern(r"name|bodyparts")
OWNER_ROW = _pattern(r"individuals")
QUANTITY = _pattern(r"position|rotation|mean marker error|error per marker|marker quality|")
# Motive repeats each marker where its solver expects it. The measured one is kept if both are there.
SOLVED = _pattern(r"(bone|rigid body) marker")
KIND = _pattern(rf"type|bone|rigid body|marker|{SOLVED.pattern}|")

# A coordinate's column: the axis set apart at the end or the start (hip_x, x_hip), numbered (X1), as an
# index (hip[0]), or run in (hipX).
COORDINATES = [
    _pattern(r"(?P<name>.+?)(?: [-:] |[_.:/ -])(?P<axis>[xyzw])(?:[_ ]?(?:position|pos|coord|coordinate))?"),
    _pattern(r"(?P<axis>[xyzw])[_.:/ -](?P<name>.+)"),
    _pattern(r"(?P<axis>[xyzw])(?P<name>\d*)"),
    _pattern(r"(?P<name>.+)\[(?::, ?)?(?P<axis>\d+)\]"),
    _pattern(r"(?P<name>.*[^_.:/ -])(?P<axis>[xyzw])"),
]
# A word that follows the axis and belongs to the name, as in hip_x_world.
AFTER_AXIS = _pattern(r"(?<![a-z])([xyz])_?(world|norm(?:ali[sz]ed)?|3d)$")
# MediaPipe scripts may give each point twice: in the image and, under this word, in metres.
WORLD = _pattern(r"^world[_ .]?|[_ .]?world")
BARE_AXIS = _pattern(r"(?:t|p|pos[_ .]?|position[_ .]?)?([xyzw])\d*")
# Words that make a triple of columns something else than a point.
OTHER_QUANTITY = _pattern(
    r"rot(ations?)?|ori(ent(ations?)?)?|qua(t(ernions?)?)?|euler|ang(les?|ular)?|vel(o(city|ocities)?)?"
    r"|acc(el(eration|erometer)?)?|gyro?(scope)?|mag(net(ic|ometer))?|for(ces?)?|grf|cop|mom(ents?)?"
    r"|torques?|powers?|2d|colou?r|pixel|screen|bbox"
)
OTHER_SYMBOL = _pattern(r"(.*[_.: -])?[fmqvagr]\d?")  # run into the axis, as in Fx, plate_Mx and qx

TIME = _pattern(
    r"t|(?:(?:elapsed|relative|capture|frame|video|device|unix|system|sensor|kinect|real|current)[ _]?)?"
    r"(?:time(?:[ _]?(?:stamps?|span))?|seconds)(?:[ _]?(?:elapsed|unix|utc))?|elapsed|date[ _]?time"
)
RATE = _pattern(r"(video[ _]?)?(fps|frame[ _]?rate)")
FRAME = _pattern(r"(video[ _]?)?frames?[ _]?(#|no\.?|nr|num|number|index|idx|id|count)?|fnum")
# In a table with a row for each point: the column that names it, and those that tell equal names apart.
POINT = _pattern(
    r"(?:(joint|marker|bone|landmark|lm|key[ _]?point|body[ _]?part|point|node|segment)s?[ _]?)?"
    r"(name|type|label|id|index|idx|no|num|number)?"
)
GROUP = _pattern(r"model|trajectory|type|hand|handedness|side|component")
PERSON = _pattern(
    r"(person|pose(?=[ _]?i)|individual|subject|player|user)([ _]?(id|index|idx))?"
    r"|(body|skeleton|track(ing)?)[ _]?(id|index)"
)
SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "usec", "\N{MICRO SIGN}s", "microseconds"], 1e-6),
    **dict.fromkeys(["ns", "nanoseconds"], 1e-9),
}
