"""The viewer: forecasts from several moments of a clip, as a page, a picture or a notebook's output."""

import html
import os
from collections.abc import Sequence
from pathlib import Path

import torch

from implicitmotion.data import Motion, Skeleton, atomic_path
from implicitmotion.data.rigs import HUMANOID, JointMapping
from implicitmotion.viz.body import Body
from implicitmotion.viz.page import render
from implicitmotion.viz.pictures import write_gif, write_strip
from implicitmotion.viz.scene import Moment, check_alike, stage

PAGES = (".html", ".htm")
PICTURES = {".gif": write_gif, ".png": write_strip}


class Viewer:
    """Forecasts ready to look at. `save` writes them to a file, and a notebook shows them inline.

    `view` makes one from a model and a clip. Build one yourself for forecasts that came from elsewhere.

    Args:
        moments: the forecasts to choose from, in the order of the page's menu.
        first: the index of the moment that the page opens on, and that pictures show.
        title: the heading, such as the clip's name.
        model_name: what made the forecasts.
        clip: the whole clip, to find the up axis from. By default, the moments' observed and true frames.
        up: the clip's axis that points up, such as "z" or "-y", in place of the one found.
        skeleton: whose bones to draw between the matching joints, where the clip has no tree.
        mapping: the clip's names for joints of `skeleton`.

    >>> from implicitmotion.data.synthetic import synthetic_clips
    >>> clip = synthetic_clips(2, seconds=2)
    >>> moment = Moment(clip[0].crop(0, 30), forecast=clip[1].crop(30), truth=clip[0].crop(30), at=1.0)
    >>> Viewer([moment], title="A synthetic walk", model_name="another walk").save("walk.html")
    """

    def __init__(
        self,
        moments: Sequence[Moment],
        *,
        first: int = 0,
        title: str = "Forecast",
        model_name: str | None = None,
        clip: Motion | None = None,
        up: str | None = None,
        skeleton: Skeleton = HUMANOID,
        mapping: JointMapping | None = None,
    ) -> None:
        if not 0 <= first < len(moments):
            raise ValueError(f"Cannot open on moment {first} of {len(moments)}; expected an index from 0.")
        self.moments, self.first, self.title, self.model_name = moments, first, title, model_name
        observed = moments[first].observed
        for moment in moments:
            check_alike("other moment", moment.observed, observed)
        if clip is None:
            parts = [
                part for moment in moments for part in (moment.observed, moment.truth) if part is not None
            ]
            clip = Motion(
                torch.cat([part.positions.cpu() for part in parts]), observed.fps, observed.skeleton
            )
        check_alike("clip", clip, observed)
        self._body = Body(clip, up, skeleton, mapping)

    def html(self) -> str:
        """The whole page."""
        return render(self.moments, self.first, self._body, self.title, self.model_name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page (.html), or its first moment as an animation (.gif) or a strip of poses (.png)."""
        if (extension := Path(path).suffix.lower()) not in (known := [*PAGES, *PICTURES]):
            raise ValueError(f"Cannot write {path}; expected one of the extensions {', '.join(known)}.")
        with atomic_path(path) as temporary:
            if extension in PAGES:
                temporary.write_text(self.html(), "utf-8")
            else:
                moment = self.moments[self.first]
                title = self.title if moment.at is None else f"{self.title} at {moment.at:.2f} s"
                title += f", by {self.model_name}" if self.model_name else ""
                PICTURES[extension](stage(moment, self._body), title, temporary)

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and scripts apart from the notebook's, and from other viewers'.
        return (
            f'<iframe srcdoc="{html.escape(self.html())}" title="Forecast viewer" sandbox="allow-scripts" '
            'style="width: 100%; height: 620px; border: 0"></iframe>'
        )
