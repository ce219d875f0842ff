"""The recurrent agent's settings."""

from typing import ClassVar, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from epl2rl.agents.agent import AgentConfig
from epl2rl.nets.cell import Gate
from epl2rl.nets.memory_policy import Route
from epl2rl.tasks import Spec

CORES: dict[str, Route] = {
    "eplstm": "gate",
    "lstm": "none",
    "gru": "none",
    "lstm-context": "cue",
    "lstm-persistent": "cue",
    "transformer": "cue",
    "memory-as-input": "input",
}


class Pace(NamedTuple):
    """How fast the agent learns, and how far it looks ahead."""

    learning_rate: float
    discount: float
    lam: float
    near_weight: float


USUAL = Pace(learning_rate=0.003, discount=0.97, lam=0.8, near_weight=0.5)
LONG_RUN = 10_000_000  # steps, which can afford the noise of looking further
FOR_LONG_RUNS = USUAL._replace(discount=0.995, near_weight=0.4)
# A body has momentum: what gains most in the next few steps is a lunge that ends in a fall.
FOR_BODIES = Pace(learning_rate=0.0015, discount=0.99, lam=0.95, near_weight=0)
BODY_CONTROLS = range(3, 65)  # with more, credit is spread too thin to wait for


class ActorCriticConfig(AgentConfig):
    """A recurrent actor-critic whose weights are shared by all lanes and persist."""

    restarts: ClassVar[bool] = False

    kind: Literal["recurrent"] = "recurrent"
    core: str = "eplstm"
    """eplstm, lstm, gru, lstm-context, lstm-persistent, transformer, memory-as-input, or
    module:factory."""
    hidden: int = Field(64, ge=1, le=8192)
    """Units in the core."""
    gate: Gate = "learned"
    """The reinstatement gate: one per unit, one for all units, or held open or closed."""
    resumes: bool = False
    """Begin a visit in the recalled cell state, as well as reinstating it through the gate."""
    write_gradient: int = Field(0, ge=0, le=10_000)
    """Send a read's gradient back through so many last steps of the visit that wrote the entry."""
    forget_bias: float | None = None
    """Initial bias of the forget gate. Unset: spread over the units, for all time scales."""
    layers: bool = True
    """Put a normalised ReLU layer over all inputs before the core, and another after it."""
    relevance: bool = True
    """With `layers` and over 4 readings, learn a factor for each, to quieten any that are noise."""
    normalise: bool = True
    """Standardise observations, rewards and returns by running statistics."""
    closes_visit: bool = False
    """Show the step before a write that the visit is over, an input that is never trained on."""
    encoder: int = Field(0, ge=0, le=8192)
    """Width of the first layer; 0 is `hidden`. Without `layers`, that of one over observations
    alone; 0 is none, or 64 if there are images."""
    fused: bool = True
    """Use the fused kernels for the LSTM cores on a CPU, rather than plain torch."""
    algorithm: Literal["a2c", "ppo"] = "ppo"
    """How a rollout becomes an update."""
    optimiser: Literal["muon", "adam"] = "muon"
    """Muon on the hidden matrices and Adam on the rest, or Adam on all."""
    rollout: PositiveInt | None = None
    """Steps between updates. Unset: 128; or without `layers`, a visit if its length is fixed and
    at most 100, else 32."""
    whole_epochs: bool = True
    """lstm-persistent and transformer: an unset `rollout` is an epoch, of up to 2,048 steps."""
    learning_rate: PositiveFloat | None = None
    """The step size, decayed to zero over the second half of the run. Unset: 0.003, or 0.0015 for
    a body, which is a task with 3 to 64 continuous controls."""
    discount: float | None = Field(None, ge=0, le=1)
    """Discount of the return, which runs to the end of the visit. Unset: 0.97; in a run of 10M
    steps or more 0.995; for a body 0.99."""
    lam: float | None = Field(None, ge=0, le=1)
    """Lambda of generalised advantage estimation. Unset: 0.8; for a body 0.95."""
    near_weight: NonNegativeFloat | None = None
    """Weight, beside the usual advantage, of that of a second, near-sighted critic; 0 is none.
    Unset: 0.5; in a run of 10M steps or more 0.4; for a body 0."""
    near_discount: float = Field(0.5, ge=0, le=1)
    """That critic's discount."""
    value_weight: NonNegativeFloat = 0.5
    """Weight of the critic's squared error."""
    entropy: NonNegativeFloat = 0.05
    """Weight of the entropy bonus, decayed to zero over the run. With `layers`, that of continuous
    actions is divided by the square root of their number."""
    entropy_floor: float = Field(0.2, ge=0, le=1)
    """Discrete actions: add weight to entropy while it is below this share of its greatest value.
    The share falls to zero over the run."""
    prediction_weight: NonNegativeFloat = 0.0
    """Weight of a loss for predicting the reward from h, the action and the next observation."""
    predict_blind: bool = False
    """Predict without the next observation, for tasks where that gives the reward away."""
    losses: tuple[str, ...] = ()
    """Your own losses, to add to these, each as module:name."""
    clip: PositiveFloat = 1.0
    """Largest gradient norm."""
    generations: PositiveInt = 1
    """Agents trained in turn, each from scratch, while a learned reward persists."""
    ppo_epochs: PositiveInt = 1
    """PPO's passes over a rollout."""
    ppo_minibatches: PositiveInt = 4
    """Groups of lanes in each pass, or one for each lane if they are fewer."""
    ppo_clip: PositiveFloat = 0.2
    """How far PPO lets the probability ratio move from 1."""

    def pace(self, spec: Spec, steps: int) -> Pace:
        unset = FOR_LONG_RUNS if steps >= LONG_RUN else USUAL
        if spec.controls in BODY_CONTROLS:
            unset = FOR_BODIES
        return unset._replace(**self.model_dump(include=set(Pace._fields), exclude_none=True))

    def rollout_steps(self, spec: Spec) -> int:
        if self.layers:
            return self.rollout or 128
        return self.rollout or (spec.steps if 0 < spec.steps <= 100 else 32)

    @property
    def route(self) -> Route:
        return CORES.get(self.core, "gate")

    @property
    def is_lstm(self) -> bool:
        return self.core in CORES and self.core not in ("gru", "transformer")

    @property
    def spans_epoch(self) -> bool:
        """Whether its state, and its return, go on from visit to visit."""
        return self.core in ("lstm-persistent", "transformer")
