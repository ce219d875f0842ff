"""Every kind of task, agent and reward, and the class of its settings."""

from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.dqn import DqnConfig
from epl2rl.agents.learner import LearnerConfig
from epl2rl.agents.subgoal import SubgoalConfig
from epl2rl.agents.tabular import TabularConfig
from epl2rl.rewards.learned_config import LearnedConfig
from epl2rl.rewards.reward import (
    CountConfig,
    CuriosityConfig,
    ExtrinsicConfig,
    ForesightConfig,
    OwnRewardConfig,
)
from epl2rl.schema import Section
from epl2rl.tasks.bandits import BarcodeConfig, BernoulliConfig, ClassesConfig, CompositionalConfig
from epl2rl.tasks.choice import ChoiceConfig
from epl2rl.tasks.config import OwnTaskConfig
from epl2rl.tasks.dark import DarkRoomConfig, KeyToDoorConfig
from epl2rl.tasks.gym_task import GymConfig
from epl2rl.tasks.point_robot import PointRobotConfig
from epl2rl.tasks.two_step import TwoStepConfig
from epl2rl.tasks.uncued import GlimpseConfig, TMazeConfig
from epl2rl.tasks.world import GridConfig

OWN = "module:factory"
# The class of each section, by its `kind`. The first is the default.
KINDS: dict[str, dict[str, type[Section]]] = {
    "task": {
        "barcode": BarcodeConfig,
        "classes": ClassesConfig,
        "compositional": CompositionalConfig,
        "contextual-choice": ChoiceConfig,
        "two-step": TwoStepConfig,
        "bernoulli": BernoulliConfig,
        "dark-room": DarkRoomConfig,
        "key-to-door": KeyToDoorConfig,
        "point-robot": PointRobotConfig,
        "glimpse": GlimpseConfig,
        "t-maze": TMazeConfig,
        "grid": GridConfig,
        "gym": GymConfig,
        OWN: OwnTaskConfig,
    },
    "agent": {
        "recurrent": ActorCriticConfig,
        "actor-critic": LearnerConfig,
        "tabular": TabularConfig,
        "dqn": DqnConfig,
        "subgoal": SubgoalConfig,
    },
    "reward": {
        "extrinsic": ExtrinsicConfig,
        "foresight": ForesightConfig,
        "count": CountConfig,
        "rnd": CuriosityConfig,
        "icm": CuriosityConfig,
        "learned": LearnedConfig,
        OWN: OwnRewardConfig,
    },
}
