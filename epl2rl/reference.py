"""The reference to config fields, read off their classes, and to metrics."""

import json
from collections.abc import Iterable, Sequence
from typing import Literal, get_args, get_origin

from epl2rl.config import Config, EvalConfig, WandbConfig
from epl2rl.kinds import KINDS
from epl2rl.memory import MemoryConfig
from epl2rl.presets import PRESETS, describe
from epl2rl.schema import Section
from epl2rl.sources import flat, resolve
from epl2rl.tasks.world import Thing

MEASURES_NOTE = (
    "Each is summed over a visit, and reported as `NAME` (the mean of all visits), `NAME_first`, "
    "`NAME_repeat` and, in result.json, `NAME_by_exposure`. Exposures from 49 on are pooled."
)
MEASURES = {
    "return": "Extrinsic reward.",
    "regret": "The optimum's expected return less the agent's, where the optimum is known.",
    "success": 'Gymnasium: the share of episodes in which `info["success"]` was ever true, or that '
    'ended with `info["is_success"]`. Keys in `task.measures` are measures too.',
    "noisy_accuracy": "Contextual choice: the share of right answers while the evidence is noise.",
    "actions": "Grids with episodes and one start: steps taken.",
    "wasted": "There: steps beyond the shortest route to the best payout.",
    "trials_to_best": "There: episodes until that route is first taken, or all of them.",
    "ends_on_best": "There: whether the last episode takes it.",
}
METRICS = {
    "env_steps": "Environment steps so far, over all lanes.",
    "train_seconds": "Time in the loop, with logging and checkpoints, less compilation.",
    "steps_per_second": "env_steps / train_seconds.",
    "seconds_*": "That time by phase: task, act, learn and log.",
    "microseconds_per_step": "A study's lesions and evaluations: the time to play one lane's step.",
    "entropy": "Of the policy, in nats. From here to `td_error`, means since the last row.",
    "value_loss": "The critic's mean squared error.",
    "explained_variance": "The share of the extrinsic return's variance that the critic predicts.",
    "kl": "PPO: the KL divergence from the policy that acted to the updated one, on 8 lanes.",
    "clip_fraction": "PPO: the share of actions whose odds that update took past `ppo_clip`.",
    "action_deviation": "Continuous actions: the policy's deviation, where their range is 2.",
    "hit_rate": "The share of reads of memory that found an entry.",
    "gate": "The reinstatement gate's opening, over all units and steps.",
    "saturated": "The share of the cell's units beyond 2.5 in size, where tanh is nearly flat.",
    "intrinsic_size": "The absolute intrinsic reward of a step.",
    "prediction_loss": "Of `agent.prediction_weight`, before that weight.",
    "key_loss": "With no cue: the contrastive loss that trains the keys.",
    "gradient_norm": "The agent's gradient, before clipping.",
    "reward_gradient_norm": "The learned reward's.",
    "learning_rate": "The agent's current step size.",
    "td_error": "DQN: the absolute error of its batches.",
    "evaluated_on": "Which tasks were scored. They are held-out only if training cannot meet them.",
    "visits_by_exposure": "How many visits each exposure's mean rests on.",
    "*_by_episode*": "Return, actions or replayed transitions for each episode of a visit.",
    "references": "The reference policies' scores on the same tasks.",
    "validation": "Teaching: the return on other visits with the trained and the untrained reward.",
    "per_lane": "Runs set by `epochs`: each learner's own scores, also as `NAME@EXPOSURE`.",
    "greedy_steps": "Tables: the greedy route's length after one visit, or else the time limit.",
    "greedy_is_shortest": "Whether that is the best route's length.",
    "subgoals": "Each lane's candidate cells, numbered in rows from 0, and its evidence.",
    "claims_subgoal": "Whether a lane names any cell.",
    "names_subgoal": "Whether it names the true one, and no other.",
    "maps": "Grids: share of steps and mean intrinsic reward by cell, through a visit.",
    "stay": "Two-step: chances of repeating an earlier action, by its reward and transition.",
    "model_based_index_*": "Two-step: the interaction of reward and transition in those chances.",
    "weight_*": "Two-step: each strategy's weight in the fitted choice model.",
    "choice_rate": "That model's learning rate.",
    "versions": "Of Python and the main libraries.",
}


def _fields(prefix: str, section: type[Section]) -> list[tuple[str, str, str]]:
    rows = []
    for name, field in section.model_fields.items():
        if field.description and name != "kind":
            default = (
                "required" if field.is_required() else field.get_default(call_default_factory=True)
            )
            shown = (
                "unset"
                if default is None
                else str(list(default) if isinstance(default, tuple) else default)
            )
            options = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            text = " ".join(field.description.split()) + (
                f" ({', '.join(options)})" if options else ""
            )
            rows.append(
                (f"--{prefix}{name}", shown.lower() if isinstance(default, bool) else shown, text)
            )
    return rows


def fields_by_section() -> dict[str, list[tuple[str, str, str]]]:
    """Flag, default and meaning of every field, under a title for each section and kind."""
    sections = {"The run": _fields("", Config)}
    for name, classes in KINDS.items():
        for section in dict.fromkeys(classes.values()):
            kinds = " or ".join(kind for kind, other in classes.items() if other is section)
            if rows := _fields(f"{name}.", section):
                sections[f"{name}.kind = {kinds}"] = rows
        if name == "task":
            sections["A grid's objects"] = _fields("task.objects.X.", Thing)
    sections["memory"] = _fields("memory.", MemoryConfig)
    sections["eval"] = _fields("eval.", EvalConfig)
    sections["wandb"] = _fields("wandb.", WandbConfig)
    return sections


def preset_values() -> list[tuple[str, str]]:
    """Each preset, and all that it sets to other than the defaults above."""
    rows = []
    for name in describe(PRESETS):
        config = resolve(name, {"task.env": "ID"} if name == "gym" else {})
        fields = flat(config.model_dump(mode="json", exclude_defaults=True))
        kinds = {f"{part}.kind": getattr(config, part).kind for part in KINDS}
        shown = {k: x for k, x in (kinds | fields).items() if k != "task.layout"}
        rows.append((name, ", ".join(f"`{k}={json.dumps(x)}`" for k, x in shown.items())))
    return rows


def markdown() -> str:
    """docs/reference.md, which `python -m epl2rl.reference` prints."""

    def table(header: str, rows: Iterable[Sequence[str]]) -> str:
        cells = (
            " | ".join([f"`{row[0]}`", *(c.replace("|", "\\|") for c in row[1:])]) for row in rows
        )
        rule = " | ".join(["---"] * len(header.split("|")))
        return "\n".join(f"| {line} |" for line in (header, rule, *cells))

    parts = [
        "# Reference",
        "Made by `python -m epl2rl.reference`. A flag `--a.b=c` is `a.b = c` in a file.",
    ]
    for title, rows in fields_by_section().items():
        parts += [f"## {title}", table("Flag | Default | Meaning", rows)]
    parts += ["## Presets", table("Preset | What it sets, besides any layout", preset_values())]
    parts += ["## Measures", MEASURES_NOTE, table("Name | Meaning", MEASURES.items())]
    parts += [
        "## Other keys of metrics.jsonl and result.json",
        table("Key | Meaning", METRICS.items()),
    ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(markdown())
