"""All rules as one automaton that reads a path a name at a time.

A path's `State` follows from its parent's state and its own name, so a level is inherited and never
rematched. States are shared and remember their successors: most names cost one index look-up.
"""

from collections.abc import Iterable

from policyfs.policy.levels import HIDDEN, NO_RULE, NORMAL, PROTECTED, REDACTED, Level, Rule
from policyfs.policy.rules.builtin import SECRET_SOURCE
from policyfs.policy.rules.ignore_file import IgnoreFile, IgnoreLine
from policyfs.policy.rules.patterns import ANY_DEPTH, Pattern, PatternRule
from policyfs.policy.rules.segments import Segment, SegmentIndex

_MAX_STATES = 20_000


class _Position:
    """A point in the tree of patterns, which share their common beginnings."""

    __slots__ = (
        "also",
        "any_depth",
        "covers",
        "exempts",
        "lines",
        "loops",
        "next",
        "restores",
        "restricts",
    )

    def __init__(self, loops: bool = False) -> None:
        self.next: dict[Segment, _Position] = {}
        self.any_depth: _Position | None = None
        self.also: list[_Position] = []  # at a root: where the anchored patterns start
        self.loops = loops
        self.restricts = False  # a rule, not only an exception, goes on from here
        self.covers: list[Rule] = []
        self.exempts: list[Rule] = []
        self.lines: list[tuple[int, int, IgnoreLine]] = []  # of ignore files: which, and where
        self.restores: list[Rule] = []  # at a root: no exception that matched above it holds on


class State:
    """Everything the rules know about one path."""

    __slots__ = (
        "asks_content",
        "barrier",
        "by_kind",
        "exempt",
        "floor",
        "level",
        "next",
        "positions",
        "revocable",
        "rule",
        "sure_rule",
        "suspect",
    )

    def __init__(
        self,
        positions: frozenset[_Position],
        floor: Rule,
        revocable: tuple[Rule, ...],
        exempt: frozenset[Rule],
        barrier: Level,
        suspect: Rule | None,
        cleared: bool,
    ) -> None:
        self.positions = positions
        self.floor = floor  # the strictest rule that nothing further down can lift
        self.revocable = revocable  # read_only rules that an exception further down still can
        self.exempt = exempt
        self.barrier = barrier  # the level of the first ancestor that cannot be entered
        self.suspect = suspect  # a built-in secret name, here or above: the content can lift it
        self.sure_rule = _strictest((floor, *revocable))  # holds whatever the content is
        self.rule = _strictest((self.sure_rule, NO_RULE if cleared else suspect or NO_RULE))
        self.level = self.rule.level
        sure = self.sure_rule.level
        self.asks_content = not barrier and (sure is REDACTED or (bool(suspect) and sure < HIDDEN))
        # What ignore files say of a file and of a folder here, if that is not the same.
        self.by_kind = _unless_equal(*_ignoring(positions))
        self.next: dict[tuple[Segment, ...], State] = {}

    @property
    def identity(self) -> tuple[object, ...]:
        rules = (self.floor, self.revocable, self.exempt, self.suspect, self.rule)
        return (self.positions, self.barrier, *rules)

    def restricts_more_below(self, other: "State", at_any_depth: bool = True) -> bool:
        """Whether a rule is under way here that is not under way at `other`."""
        positions = self.positions - other.positions
        return any(
            position.restricts if at_any_depth else _names_next_step(position)
            for position in positions
        )


class _Joined(State):
    """A path that links give further names. Each name keeps its own rules and exceptions."""

    __slots__ = ("parts",)

    def __init__(self, parts: tuple[State, ...]) -> None:
        super().__init__(
            frozenset().union(*(part.positions for part in parts)),
            _strictest(part.floor for part in parts),
            tuple(rule for part in parts for rule in part.revocable),
            frozenset.intersection(*(part.exempt for part in parts)),
            max(part.barrier for part in parts),
            next((part.suspect for part in parts if part.suspect), None),
            all(part.rule is part.sure_rule for part in parts),
        )
        self.parts = parts
        kinds = [part.by_kind or (NO_RULE, NO_RULE) for part in parts]
        self.by_kind = _unless_equal(*map(_strictest, zip(*kinds, strict=True)))


def _ignoring(positions: Iterable[_Position]) -> tuple[Rule, Rule]:
    """The rules for a file and for a folder. In each ignore file the last match decides."""
    lines = sorted(line for position in positions for line in position.lines)
    for_file = {file: line.rule for file, _, line in lines if not line.folders_only}
    for_folder = {file: line.rule for file, _, line in lines}
    return _strictest((NO_RULE, *for_file.values())), _strictest((NO_RULE, *for_folder.values()))


def _unless_equal(*rules: Rule) -> tuple[Rule, Rule] | None:
    return None if rules[0].level is rules[1].level else (rules[0], rules[1])


def parts_of(state: State) -> tuple[State, ...]:
    """One for each name of the path, its own first."""
    return state.parts if isinstance(state, _Joined) else (state,)


def _names_next_step(position: _Position) -> bool:
    return position.restricts and not position.loops and bool(position.next)


class Matcher:
    def __init__(
        self,
        rules: Iterable[PatternRule],
        roots: Iterable[str],
        further_roots: Iterable[str] = (),
        ignore_files: Iterable[IgnoreFile] = (),
    ) -> None:
        """Patterns start at the further roots too, but exceptions do not, so none lifts a rule."""
        self._index = SegmentIndex()
        self._states: dict[tuple[object, ...], State] = {}
        self._with_exceptions: set[Rule] = set()
        self._exception_ends: dict[Pattern, _Position] = {}
        self._order: dict[Rule, int] = {}
        self._top, self._anywhere = _Position(), _Position(loops=True)
        covering, exempting = _Position(), _Position()
        for rule, patterns, exceptions in rules:
            self._order[rule] = len(self._order)
            for pattern in patterns:
                self._add(pattern, covering, restricts=rule.level > NORMAL).covers.append(rule)
            for pattern in exceptions:
                self._add_exception(pattern, exempting, rule)
        for which, (folder, lines) in enumerate(ignore_files):
            for number, line in enumerate(lines):
                segments = (each and self._index.adopt(each) for each in line.segments)
                end = _extend(self._at(folder), segments, restricts=line.rule.level > NORMAL)
                end.lines.append((which, number, line))
        for root in further_roots:
            self._at(root).also = [covering]
        for root in roots:
            self._at(root).also = [covering, exempting]
            self._at(root).restores = list(self._with_exceptions)
        start = _closure([self._top, self._anywhere])
        self.start = self._state(start, NO_RULE, (), frozenset(), NORMAL, None)

    def _at(self, folder: str) -> _Position:
        names = (self._index.add(name, literal=True) for name in folder.split("/") if name)
        return _extend(self._top, names, restricts=False)

    def _add(self, pattern: Pattern, at_root: _Position, restricts: bool) -> _Position:
        start, texts = at_root if pattern.anchored else self._anywhere, pattern.segments
        if pattern.folder is not None:
            start = self._at(pattern.folder)
            texts = texts if pattern.anchored else (ANY_DEPTH, *texts)
        segments = (
            None if text == ANY_DEPTH else self._index.add(text, any_case=pattern.any_case)
            for text in texts
        )
        return _extend(start, segments, restricts)

    def _add_exception(self, pattern: Pattern, at_root: _Position, rule: Rule) -> None:
        self._with_exceptions.add(rule)
        end = self._exception_ends.get(pattern)  # the built-in rules share most of theirs
        if end is None:
            end = self._exception_ends[pattern] = self._add(pattern, at_root, restricts=False)
        end.exempts.append(rule)
        if pattern.folder is not None:  # it was written for its folder, wherever the root lies
            _extend(end, [None], restricts=False).exempts.append(rule)

    def step(self, state: State, name: str, folds: bool = False) -> State:
        """The state of `name` in a folder whose state is given, and which may fold case."""
        segments = self._index.matching(name, folds)
        following = state.next.get(segments)
        if following is None:
            following = self._advance(state, segments)
            if len(self._states) < _MAX_STATES and len(state.next) < _MAX_STATES:
                state.next[segments] = following
        return following

    def rules_ending_at(self, state: State) -> list[Rule]:
        """The rules whose pattern matches this very path, be they the strictest or not."""
        covering = (rule for position in state.positions for rule in position.covers)
        return [rule for rule in covering if rule not in state.exempt]

    def joined(self, states: Iterable[State]) -> State:
        """The state of a path that has all of these."""
        parts = tuple({part.identity: part for each in states for part in parts_of(each)}.values())
        if len(parts) == 1:
            return parts[0]
        state = self._states.get(parts) or _Joined(parts)
        if len(self._states) < _MAX_STATES:
            self._states[parts] = state
        return state

    def lent(self, link: State) -> State:
        """What a link passes on to its target, which lies behind no barrier of the link's."""
        return self.joined(
            self._state(
                part.positions, part.floor, part.revocable, part.exempt, NORMAL, part.suspect
            )
            for part in parts_of(link)
        )

    def unrestricted(self, state: State) -> State:
        """With its rules for what lies below, but no level of its own."""
        return self.joined(
            self._state(part.positions, NO_RULE, (), part.exempt, NORMAL, None)
            for part in parts_of(state)
        )

    def raised(self, state: State, rule: Rule) -> State:
        if isinstance(state, _Joined):
            return self.joined(self.raised(part, rule) for part in state.parts)
        floor = _strictest((state.floor, rule))
        return self._state(
            state.positions, floor, state.revocable, state.exempt, state.barrier, state.suspect
        )

    def cleared(self, state: State) -> State:
        """Without its built-in secret rule, which still holds for the names below."""
        if isinstance(state, _Joined):
            return self.joined(map(self.cleared, state.parts))
        rules = (state.floor, state.revocable, state.exempt)
        return self._state(state.positions, *rules, state.barrier, state.suspect, cleared=True)

    def exempted(self, state: State, rule: Rule) -> State:
        if isinstance(state, _Joined):
            return self.joined(self.exempted(part, rule) for part in state.parts)
        exempt = state.exempt | {rule}
        return self._state(
            state.positions, state.floor, state.revocable, exempt, state.barrier, state.suspect
        )

    def _advance(self, state: State, segments: tuple[Segment, ...]) -> State:
        if isinstance(state, _Joined):
            return self.joined(self._advance(part, segments) for part in state.parts)
        reached = [position for position in state.positions if position.loops]
        for position in state.positions:
            reached += [position.next[each] for each in segments if each in position.next]
        exempt = state.exempt.union(*(position.exempts for position in reached))
        covering = {*state.revocable}.union(*(position.covers for position in reached)) - exempt
        exempt = exempt.difference(*(position.restores for position in reached))
        floor, revocable, suspect = state.floor, [], state.suspect
        if state.by_kind:  # what has a name in it is a folder
            floor = _strictest((floor, state.by_kind[1]))
        entered = max(state.level, floor.level)
        floor = _strictest((floor, min(_ignoring(reached), key=lambda rule: rule.level)))
        for rule in sorted(covering, key=self._order.__getitem__):
            if rule.source == SECRET_SOURCE:
                suspect = suspect or rule
            # Nothing below a protected or hidden folder can be reached, so no exception helps.
            elif rule.level < PROTECTED and rule in self._with_exceptions:
                revocable.append(rule)
            else:
                floor = _strictest((floor, rule))
        barrier = state.barrier or (entered if entered >= PROTECTED else NORMAL)
        return self._state(_closure(reached), floor, tuple(revocable), exempt, barrier, suspect)

    def _state(
        self,
        positions: frozenset[_Position],
        floor: Rule,
        revocable: tuple[Rule, ...],
        exempt: frozenset[Rule],
        barrier: Level,
        suspect: Rule | None,
        cleared: bool = False,
    ) -> State:
        identity = (positions, floor, revocable, exempt, barrier, suspect, cleared)
        state = self._states.get(identity) or State(*identity)
        if len(self._states) < _MAX_STATES:
            self._states[identity] = state
        return state


def _extend(position: _Position, segments: Iterable[Segment | None], restricts: bool) -> _Position:
    """Adds a way to the tree, and returns its end. None stands for any number of folders."""
    for segment in segments:
        position.restricts |= restricts
        if segment is None:
            position.any_depth = position.any_depth or _Position(loops=True)
            position = position.any_depth
        else:
            if segment not in position.next:
                position.next[segment] = _Position()
            position = position.next[segment]
    return position


def _strictest(rules: Iterable[Rule]) -> Rule:
    return max(rules, key=lambda rule: rule.level)


def _closure(positions: list[_Position]) -> frozenset[_Position]:
    """Adds the positions that are reached without reading a name."""
    for position in positions:
        positions += filter(None, (position.any_depth, *position.also))
    return frozenset(positions)
