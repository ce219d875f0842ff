# wandb sweep examples/sweep.yaml, then the `wandb agent` command that it prints.
method: bayes
metric: { name: eval/regret, goal: minimize }
run_cap: 30
parameters:
  agent.learning_rate: { distribution: log_uniform_values, min: 0.001, max: 0.03 }
  agent.hidden: { values: [32, 64, 128] }
  agent.gate: { values: [learned, scalar] }
command: ["${env}", "${interpreter}", -m, epl2rl, train, barcode, --wandb.mode=online, "${args}"]
