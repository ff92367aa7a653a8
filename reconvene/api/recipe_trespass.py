"""Which steps of the built-in recipes would change this machine. A step is known by its script."""

from collections.abc import Mapping, Sequence
from functools import cache

from reconvene.adapters.local.confinement import ALLOW_HOST, trespass
from reconvene.adapters.stackfile.recipes import BUILT_IN
from reconvene.domain.spec import File, Run, Step
from reconvene.domain.values import unpack
from reconvene.projections.render.templates import is_template
from reconvene.projections.render.want import Want

_PATH_VARIABLE = {"directory": "FOLDER", "link": "LINK"}


@cache
def _by_script() -> Mapping[str, str]:
    import yaml

    return {
        step["do"][0]["run"]: file.stem
        for file in BUILT_IN.glob("*.yaml")
        for step in yaml.safe_load(file.read_text())["steps"].values()
    }


def recipe_trespass(step: Step, wants: Sequence[object]) -> str | None:
    """Why a trial refuses the step, if it does. No agent guards a script, so an unknown path is refused too."""
    first = step.do[0] if step.do else None
    if not isinstance(first, Run) or not (recipe := _by_script().get(first.script)):
        return None
    if (variable := _PATH_VARIABLE.get(recipe)) is None:
        return f"the recipe `{recipe}` would change this machine; {ALLOW_HOST}"
    paths = [step.env.get(variable, "")]
    if is_template(paths[0], "text"):
        known = [want for want in wants if isinstance(want, Want)]
        if len(known) < len(wants):
            return f"the path of this `{recipe}` is not known yet, and may be anywhere; {ALLOW_HOST}"
        paths = [unpack(want.work, want.values).env.get(variable, "") for want in known]
    return next(filter(None, (trespass(File(path=path, content="")) for path in paths if path)), None)
