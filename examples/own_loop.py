"""The cell and the dictionary in your own torch loop: see a number once, and recall it by cue."""

import torch

from epl2rl import DND, EpLSTMCell

LANES, HIDDEN, ITEMS = 32, 16, 5

torch.manual_seed(0)
cell, head = EpLSTMCell(1, HIDDEN), torch.nn.Linear(HIDDEN, 1)
memory = DND(LANES, key_width=8, value_width=HIDDEN, capacity=ITEMS)
optimiser = torch.optim.Adam([*cell.parameters(), *head.parameters()], 0.02)

for _ in range(150):
    cues, numbers = torch.randn(ITEMS, LANES, 8), torch.rand(ITEMS, LANES, 1) - 0.5
    memory.clear()
    for cue, number in zip(cues, numbers):
        h, c = cell(number)
        memory.write(cue, c)
    asked = torch.randint(ITEMS, ())
    h, c = cell(torch.zeros(LANES, 1), recalled=memory.read(cues[asked]).value)
    loss = (head(h) - numbers[asked]).square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(f"squared error {loss:.4f}; guessing gives {1 / 12:.4f}")
