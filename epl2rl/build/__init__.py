"""The only place where names in a config become objects."""

from epl2rl.build.checks import check
from epl2rl.build.stream import build_stream
from epl2rl.build.system import build

__all__ = ["build", "build_stream", "check"]
