"""Run folders of every earlier format, brought up to date as they are read.

Nothing else knows of old formats. Each function takes one format to the next, in place.
"""

from typing import Any, TypeAlias

import numpy as np

from epl2rl.schema import InputError

FORMAT = 3
Tree: TypeAlias = dict[str, Any]
# A run writes every field, and so all of these. Before format 3 nothing else marked its config.
WRITTEN = {"seed", "lanes", "device", "checkpoint_seconds", "task", "memory", "eval", "wandb"}


def written_by_a_run(config: Tree) -> bool:
    return "format" in config or (config.keys() >= WRITTEN and "base" not in config)


def upgrade_config(config: Tree) -> Tree:
    """A config file's table, less its `format`. One that a run wrote keeps its old defaults."""
    version = config.pop("format", 2 if written_by_a_run(config) else FORMAT)
    if not isinstance(version, int) or version > FORMAT:
        raise InputError(f"this config has format {version!r}; upgrade epl2rl to open it")
    if version < 3:
        _config_to_3(config)
    return config


def upgrade_checkpoint(tree: Tree, config: Tree) -> Tree:
    """`config` is the run's, up to date."""
    if tree["format"] < 2:
        _checkpoint_to_2(tree, config)
    if tree["format"] < 3:
        _checkpoint_to_3(tree, config)
    return tree | {"format": FORMAT}


def upgrade_manifest(study: Tree) -> Tree:
    """A study's own record of itself, which has only ever gained keys."""
    for task in study["tasks"].values():
        for key in ("published", "lines", "places", "along"):
            task.setdefault(key, {})
    return {"mean_over_tasks": None, "against": None, "labels": {}, "figures": {}} | study


def _config_to_3(config: Tree) -> None:
    """Any noise in the cues meant reading the nearest entry and appending, whatever the radii;
    evaluation always played whole epochs; bonuses were in raw units; and the recurrent agent was
    a bare core under Adam."""
    task, memory = config["task"], config["memory"]
    examples = task.get("kind") == "classes" and (task.get("nuisance") or task.get("data"))
    never_exact = examples or memory.get("learned_keys")
    for rule, loose, radius in (
        ("miss", "nearest", "read_radius"),
        ("repeat", "append", "replace_radius"),
    ):
        usual = memory.get(radius, 1e-5) == 1e-5
        if (never_exact and not usual) or (task.get("cue_noise") and not never_exact):
            memory.setdefault(rule, loose)
        if usual and (never_exact or not task.get("cue_noise") or memory[rule] == loose):
            memory.pop(radius, None)
    if task.get("kind") == "gym":
        config["eval"]["steps"] = 10**13
        task |= {"masks": False, "stacked_frames": False, "open_bounds": False}
    if config.get("reward", {}).get("kind") in ("count", "rnd", "icm", "learned"):
        config["reward"]["relative"] = False
    agent = config.get("agent", {})
    if agent.get("kind") == "recurrent":
        agent |= {"near_weight": 0, "entropy_floor": 0, "whole_epochs": False}
        agent |= {"layers": False, "normalise": False, "closes_visit": True, "optimiser": "adam"}


def _checkpoint_to_2(tree: Tree, config: Tree) -> None:
    """Format 2 added the config's text, and each dictionary's metric."""
    tree["config"] = ""
    for part in ("agent", "reward"):
        owner = tree["system"][part] or {}
        if dictionary := owner.get("recurrent", owner).get("dictionary"):
            cosine = config["memory"]["metric"] == "cosine"
            dictionary["_extra_state"]["cosine"] = np.array(cosine)


def _checkpoint_to_3(tree: Tree, config: Tree) -> None:
    """Format 3 named the columns of arrays, made the carry opaque, and descends its losses."""
    system = tree["system"]
    system["untrained"] = {}
    stream = system["stream"]
    *counts, episode_return = stream.pop("clock").T.copy()
    stream["inputs"] = {"clock": [count.astype(np.int64) for count in counts]}
    stream["tally"] |= {"totals": stream.pop("totals"), "episode_return": episode_return}
    stream["visits_done"] = stream["epoch"] * len(stream["plan"][0]) + stream["visit"]
    stream["view"].append(None)  # it had no mask
    task = stream["task"]
    if config["task"]["kind"] == "gym":
        task["wrappers"] = [{} for _ in task["taken"]]
        task["measures"] = {}
        task["earned"] = np.full(len(task["taken"]), np.nan)
    if config["task"]["kind"] == "grid":
        optimum, shortest, *counts = task.pop("books").T.copy()
        task["scoring"] = [optimum, shortest, *(count.astype(np.int64) for count in counts)]
        task["tables"] = [task.pop(name) for name in ("leads", "pays", "ends")]
        task["drawn"] = [task.pop(name) for name in ("moves", "cells", "amounts")]
    if config["agent"]["kind"] == "subgoal":
        agent = system["agent"]
        agent["trials"] = [agent.pop(name) for name in ("passed", "toll", "waypoint")]
    recurrent = {
        "agent": config["agent"]["kind"] == "recurrent",
        "reward": config["reward"]["kind"] == "learned",
    }
    for owner in (system[part] for part in recurrent if recurrent[part]):
        old = owner["recurrent"]
        owner["recurrent"] = {
            "tape": {"carry": old["state"], "steps": 0},
            "memory": {"held": [old["context"], old["recalled"]], "dictionary": old["dictionary"]},
        }
        owner["optimiser"]["mean"] = [-mean for mean in owner["optimiser"]["mean"]]
