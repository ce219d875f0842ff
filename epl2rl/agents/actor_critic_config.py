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
    forget_bias: float | None = None
    """Initial bias of the forget gate. Unset: spread over the units, for all time scales."""
    layers: bool = True
    """Put a normalised ReLU layer over all inputs before the core, and another after it."""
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
    learning_rate: PositiveFloat = 0.003
    """The step size, decayed to zero over the second half of the run."""
    discount: float = Field(0.97, ge=0, le=1)
    """Discount of the return, which runs to the end of the visit."""
    lam: float = Field(0.8, ge=0, le=1)
    """Lambda of generalised advantage estimation."""
    near_weight: NonNegativeFloat = 0.5
    """Weight, beside the usual advantage, of that of a second, near-sighted critic. 0 is none."""
    near_discount: float = Field(0.5, ge=0, le=1)
    """That critic's discount."""
    value_weight: NonNegativeFloat = 0.5
    """Weight of the critic's squared error."""
    entropy: NonNegativeFloat = 0.05
    """Weight of the entropy bonus, decayed to zero over the run. With `layers`, the entropy of
    continuous actions is a mean over them."""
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

    def rollout_steps(self, spec: Spec) -> int:
        if self.layers:
            return self.rollout or 128
        return self.rollout or (spec.steps if 0 < spec.steps <= 100 else 32)

    @property
    def route(self) -> Route:
        return CORES.get(self.core, "gate")

    @property
    def is_lstm(self) -> bool:
        return self.core in CORES and self.core != "gru"
