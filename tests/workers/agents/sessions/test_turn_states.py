"""The table of a turn's life, against a model of an agent that gets prompts, under any order of events."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from pipeyard.bus import codec
from pipeyard.bus.contracts.agents import Rules
from pipeyard.bus.contracts.driver import Admitted
from pipeyard.bus.outcomes import ENDINGS, OPEN
from pipeyard.workers.agents import turn_states as states
from pipeyard.workers.agents.turn_rules import holds_what_follows
from pipeyard.workers.agents.turn_states import TRANSITIONS, Life, after, allows, due

EVENTS = st.one_of(
    st.builds(states.Held, st.sampled_from(["environment", "budget", "limit"]), st.just("It is held.")),
    st.builds(states.Cleared, st.just(frozenset({"budget", "limit"}))),
    st.builds(states.SetBack, st.just(2.5), st.just(states.Held("limit", "It met a limit.", until=9.0))),
    st.builds(states.ToldToCut, st.just("max_time"), st.just("It took too long.")),
    st.builds(states.Offered, st.just(1.0)),
    st.builds(states.TurnedAway, st.just("Nobody is there.")),
    st.builds(states.Taken, st.just(2.0), st.just(Admitted(status="accepted"))),
    st.builds(states.Asked, st.just("May I?")),
    st.builds(states.Over, st.just(3.0), st.sampled_from(ENDINGS)),
    *map(st.builds, (states.FoundBusy, states.Answered, states.Unread)),
)


class Inbox(RuleBasedStateMachine):
    """Only a turn that is due takes a step, as in the worker. The model counts what the agent has read."""

    def __init__(self):
        super().__init__()
        self.lives, self.read, self.endings = [], [], {}
        self.paused, self.reminded = False, []

    def open_positions(self):
        return [position for position, life in enumerate(self.lives) if not life.ending]

    def due_positions(self):
        places = self.open_positions()
        return [places[at] for at in due([self.lives[place] for place in places], paused=self.paused)]

    def held_positions(self):
        return [position for position in self.open_positions() if self.lives[position].hold == "failure"]

    def apply(self, positions, event):
        for position in positions:
            if allows(self.lives[position], event):
                self.lives[position] = after(self.lives[position], event)

    @rule(if_busy=st.sampled_from(["queue", "steer"]))
    def send(self, if_busy):
        self.lives.append(Life(if_busy=if_busy))

    @rule()
    def resume(self):
        self.apply(self.held_positions(), states.Cleared(frozenset({"failure"})))

    @rule(paused=st.booleans())
    def pause(self, paused):
        self.paused = paused

    @rule()
    def stop(self):
        for position in self.open_positions():
            self.lives[position] = after(self.lives[position], states.ToldToStop("stop"))

    @rule()
    def crash(self):
        self.lives = [codec.decode(codec.dumps(life), Life) for life in self.lives]

    @precondition(lambda self: self.due_positions())
    @rule(data=st.data())
    def step(self, data):
        position = data.draw(st.sampled_from(self.due_positions()))
        life = self.lives[position]
        event = data.draw(EVENTS.filter(lambda event: allows(life, event)))
        self.lives[position] = after(life, event)
        if isinstance(event, states.Offered):
            assert not life.stop_key and not self.paused
            ahead = [self.lives[other] for other in self.open_positions() if other < position]
            assert (
                life.if_busy == "steer" or life.has_begun or all(other.hold == "failure" for other in ahead)
            )
        elif isinstance(event, states.Taken):
            (self.reminded if life.setback else self.read).append(position)
        elif isinstance(event, states.Unread):
            (self.reminded if life.setback else self.read).remove(position)
        elif isinstance(event, states.Over) and holds_what_follows(self.lives[position], Rules()):
            queued = [at for at in self.open_positions() if self.lives[at].phase == "queued"]
            self.apply(
                [at for at in queued if not self.lives[at].stop_key], states.Held("failure", "It failed.")
            )

    @invariant()
    def an_agent_is_asked_to_go_on_once_for_each_setback(self):
        assert all(self.reminded.count(at) <= life.setbacks for at, life in enumerate(self.lives))

    @invariant()
    def what_a_failure_holds_is_only_ever_due_to_be_taken_back(self):
        assert all(self.lives[at].stop_key for at in {*self.held_positions()} & {*self.due_positions()})

    @invariant()
    def no_prompt_is_read_twice(self):
        assert len(set(self.read)) == len(self.read)

    @invariant()
    def only_what_the_agent_read_has_an_answer(self):
        assert all(at in self.read for at, life in enumerate(self.lives) if life.ending in ("done", "cut"))

    @invariant()
    def an_ending_is_final(self):
        for position, life in enumerate(self.lives):
            if life.ending or position in self.endings:
                assert self.endings.setdefault(position, life) == life

    @invariant()
    def the_state_that_is_shown_is_true(self):
        for position, life in enumerate(self.lives):
            assert (life.state in OPEN) == (life.ended_at is None)
            assert (life.started_at is not None) == (position in self.read)
            assert life.state != "waiting" or life.reason

    @invariant()
    def an_inbox_that_is_not_paused_always_has_something_to_do(self):
        free = {*self.open_positions()} - {*self.held_positions()}
        assert self.paused or self.due_positions() or not free


TestInbox = Inbox.TestCase
TestInbox.settings = settings(max_examples=60, stateful_step_count=40)


def test_a_turn_can_be_stopped_and_ended_in_every_open_phase():
    assert all(
        {states.ToldToStop, states.Over} <= TRANSITIONS[phase].keys()
        for phase in TRANSITIONS
        if phase != "ended"
    )
