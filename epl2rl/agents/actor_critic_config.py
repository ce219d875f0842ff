"""The recurrent agent's settings."""

from typing import ClassVar, Literal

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
    "memory-as-input": "input",
}


class ActorCriticConfig(AgentConfig):
    """A recurrent actor-critic whose weights are shared by all lanes and persist."""

    restarts: ClassVar[bool] = False

    kind: Literal["recurrent"] = "recurrent"
    core: str = "eplstm"
    """eplstm, lstm, gru, lstm-context, lstm-persistent, memory-as-input, or module:factory."""
    hidden: int = Field(64, ge=1, le=8192)
    """Units in the core."""
    gate: Gate = "learned"
    """The reinstatement gate: one per unit, one for all units, or held open or closed."""
    forget_bias: float = 1.0
    """Initial bias of the forget gate."""
    encoder: int = Field(0, ge=0, le=8192)
    """Width of a layer that encodes observations. 0 is none, or 64 if there are images."""
    fused: bool = True
    """Use the fused kernels for the LSTM cores on a CPU, rather than plain torch."""
    algorithm: Literal["a2c", "ppo"] = "a2c"
    """How a rollout becomes an update."""
    rollout: PositiveInt | None = None
    """Steps between updates. Unset: a visit if its length is fixed and at most 100, else 32."""
    learning_rate: PositiveFloat = 0.01
    """Adam's step size, decayed to zero over the second half of the run."""
    discount: float = Field(0.9, ge=0, le=1)
    """Discount of the return, which runs to the end of the visit."""
    lam: float = Field(0.8, ge=0, le=1)
    """Lambda of generalised advantage estimation."""
    value_weight: NonNegativeFloat = 0.1
    """Weight of the critic's squared error."""
    entropy: NonNegativeFloat = 0.01
    """Weight of the entropy bonus, decayed to zero over the run."""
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
    ppo_epochs: PositiveInt = 4
    """PPO's passes over a rollout."""
    ppo_minibatches: PositiveInt = 2
    """Groups of lanes in each pass."""
    ppo_clip: PositiveFloat = 0.2
    """How far PPO lets the probability ratio move from 1."""

    def rollout_steps(self, spec: Spec) -> int:
        return self.rollout or (spec.steps if 0 < spec.steps <= 100 else 32)

    @property
    def route(self) -> Route:
        return CORES.get(self.core, "gate")

    @property
    def is_lstm(self) -> bool:
        return self.core in CORES and self.core != "gru"
