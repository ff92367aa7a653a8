"""Takes one simulated run to its end, and says what became of it."""

from collections.abc import Callable

from reconvene.domain.errors import Error
from reconvene.replay.properties import where_and_why
from reconvene.replay.report import INVARIANTS, InvariantError, Trial, Violation
from reconvene.replay.scenario import Simulation
from reconvene.replay.story import story_of

Story = Callable[[Simulation], object]

EVENTS_SHOWN = 20


def judge(sim: Simulation, story: Story, cut: str, command: str, *, refusable: bool = False) -> Trial:
    """Run the story to its end and close `sim`. With `refusable`, a command's refusal is the caller's to see."""
    broken: tuple[int, str] | None = None
    with sim:
        try:
            story(sim)
            if sim.watcher:
                sim.watcher.finish()
        except InvariantError as error:
            broken = error.invariant, error.text
        except (AssertionError, Error) as error:
            if refusable and isinstance(error, Error):
                raise
            broken = 0, where_and_why(error)
    rig, watcher, violation = sim.rig, sim.watcher, None
    if watcher and watcher.mistake:
        raise watcher.mistake
    if watcher and watcher.breach:
        broken = 0, watcher.breach.text
        del rig.diary[watcher.breach.told :]
    if broken:
        last = tuple(event.to_dict() for event in rig.log.events[-EVENTS_SHOWN:])
        told = story_of(rig.diary, rig.past)
        violation = Violation(broken[0], INVARIANTS[broken[0]], broken[1], cut, command, last, told)
    return Trial(tuple(sorted(sim.operator.held)), violation, watcher.services if watcher else {})
