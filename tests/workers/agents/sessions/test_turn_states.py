"""The table of a turn's life, against a model of an agent that gets prompts, under any order of events."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from pipeyard.bus import codec
from pipeyard.bus.contracts.driver import Admitted
from pipeyard.bus.outcomes import ENDINGS, OPEN
from pipeyard.workers.agents import turn_states as states
from pipeyard.workers.agents.turn_states import TRANSITIONS, Life, after, allows, due

EVENTS = st.one_of(
    st.builds(states.Held, st.sampled_from(["environment", "budget"]), st.just("It is held.")),
    st.builds(states.Offered, st.just(1.0)),
    st.builds(states.TurnedAway, st.just("Nobody is there.")),
    st.builds(states.Taken, st.just(2.0), st.just(Admitted(status="accepted"))),
    st.builds(states.Asked, st.just("May I?")),
    st.builds(states.Over, st.just(3.0), st.sampled_from(ENDINGS)),
    *map(st.builds, (states.Cleared, states.FoundBusy, states.Answered, states.Unread)),
)


class Inbox(RuleBasedStateMachine):
    """Only a turn that is due takes a step, as in the worker. The model counts what the agent has read."""

    def __init__(self):
        super().__init__()
        self.lives, self.read, self.endings = [], [], {}
        self.paused = False

    def open_positions(self):
        return [position for position, life in enumerate(self.lives) if not life.ending]

    def due_positions(self):
        places = self.open_positions()
        return [places[at] for at in due((self.lives[place] for place in places), paused=self.paused)]

    @rule(if_busy=st.sampled_from(["queue", "steer"]))
    def send(self, if_busy):
        self.lives.append(Life(if_busy=if_busy))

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
            assert life.if_busy == "steer" or position == self.open_positions()[0]
        elif isinstance(event, states.Taken):
            self.read.append(position)
        elif isinstance(event, states.Unread):
            self.read.remove(position)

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
        assert self.paused or bool(self.due_positions()) == bool(self.open_positions())


TestInbox = Inbox.TestCase
TestInbox.settings = settings(max_examples=60, stateful_step_count=40)


def test_a_turn_can_be_stopped_and_ended_in_every_open_phase():
    assert all(
        {states.ToldToStop, states.Over} <= TRANSITIONS[phase].keys()
        for phase in TRANSITIONS
        if phase != "ended"
    )
