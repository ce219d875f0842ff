"""The recurrent agent's network from a config."""

import numpy as np
import torch
from torch import nn

from epl2rl import plugins
from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.agents.losses import Heads
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Gaussian
from epl2rl.nets.cell import EpLSTMCell
from epl2rl.nets.cores import Gru
from epl2rl.nets.dense import Dense
from epl2rl.nets.encoders import ObservationEncoder
from epl2rl.nets.muon import Block
from epl2rl.nets.network import Network
from epl2rl.nets.pictures import PictureFeatures, other_columns, pictures_of
from epl2rl.nets.scales import scaled_width
from epl2rl.nets.transformer import Transformer
from epl2rl.tasks import Spec

IMAGE_FEATURES = 64
ENCODER_DEVIATION = 0.3  # at 1 / sqrt(inputs), a one-hot barely reaches the stored cell
LOG_DEVIATION = -0.5  # of continuous actions at first
FEW_CONTROLS = 4  # with more, each mean moves less, so that the policy moves as much in all
FEW_READINGS = 4  # cannot drown the other inputs, and gain nothing from a learned relevance
SMALLEST_BLOCK = 8  # rows or columns of a matrix that Muon trains


def build_network(
    own: ActorCriticConfig,
    spec: Spec,
    heads: Heads,
    context: int,
    reads: int,
    epoch_steps: int,
    fused: bool,
) -> Network:
    """It draws from torch's generator."""
    inputs = scaled_width(spec) if own.normalise else spec.inputs
    outputs = heads.prediction.stop
    if not own.layers:
        features = own.encoder or (IMAGE_FEATURES if spec.images else 0)
        seen = inputs - spec.observation + features if features else inputs
        core = _core(own, seen + context, reads, epoch_steps)
        encoder = ObservationEncoder(spec, features) if features else None
        return Network(core, own.hidden, outputs, encoder)

    width = own.encoder or own.hidden
    pictures = pictures_of(spec)
    inputs += context + len(other_columns(spec)) - spec.inputs + width * len(pictures)
    first = Dense(inputs, width, ENCODER_DEVIATION, bias_deviation=ENCODER_DEVIATION)
    if own.relevance and len(readings := _readings(spec, width)) > FEW_READINGS:
        first.weigh(readings)
    top = Dense(own.hidden + width, own.hidden, (own.hidden + width) ** -0.5, bias_deviation=0)
    first.fused = top.fused = fused
    network = Network(
        core=_core(own, width + context, reads, epoch_steps),
        hidden=own.hidden,
        outputs=outputs,
        encoder=nn.Sequential(PictureFeatures(pictures, width), first) if pictures else first,
        top=top,
    )
    _start_head(network, spec)
    return network


def _readings(spec: Spec, features: int) -> Array:
    """Their places among the first layer's inputs, where each picture has become `features`."""
    flags = spec.readings()
    for picture in reversed(pictures_of(spec)):
        before, after = flags[: picture.columns.start], flags[picture.columns.stop :]
        flags = np.concatenate([before, np.zeros(features, bool), after])
    return np.flatnonzero(flags)


def _core(own: ActorCriticConfig, inputs: int, reads: int, epoch_steps: int) -> nn.Module:
    if own.core == "transformer":
        return Transformer(inputs, own.hidden, context=epoch_steps)
    if own.core == "gru":
        return Gru(inputs, own.hidden)
    if not own.is_lstm:
        return plugins.find(own.core)(inputs, own.hidden, reads)
    cell = EpLSTMCell(inputs, own.hidden, reads, own.gate, own.forget_bias or 0.0)
    if own.forget_bias is None:
        cell.spread_time_scales()
    return cell


@torch.no_grad()
def _start_head(network: Network, spec: Spec) -> None:
    """Near zero. The deviation of a continuous action is one number, whatever the state."""
    network.head.mul_(len(network.head) ** -0.5)
    if spec.controls:
        policy = Gaussian(spec.controls)
        network.gain = gain = torch.ones_like(network.head)
        gain[:, policy.means] = min(1, (FEW_CONTROLS / spec.controls) ** 0.5)
        gain[:-1, policy.log_deviations] = 0
        network.head[-1, policy.log_deviations] = LOG_DEVIATION


def hidden_matrices(network: Network) -> list[Block]:
    """Those that map one layer of units to another."""
    core, hidden = network.core, network.hidden
    if isinstance(core, EpLSTMCell):
        blocks = [Block(core.weight, slice(-hidden - 1, -1))]
        if network.top is not None:
            blocks.append(Block(core.weight, slice(network.top.weight.shape[0] - 1 - hidden)))
    else:
        linear = (nn.Linear, nn.RNNCellBase, nn.MultiheadAttention)
        own = [p for m in core.modules() if isinstance(m, linear) for p in m.parameters(False)]
        blocks = [
            Block(p, slice(None)) for p in dict.fromkeys(own) if p.ndim == 2 and p.requires_grad
        ]
    if network.top is not None:
        blocks.append(Block(network.top.weight, slice(-1)))
    return [block for block in blocks if min(block.parameter[block.rows].shape) >= SMALLEST_BLOCK]
