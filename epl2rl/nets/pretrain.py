"""Embeddings of image classes, by a small encoder that never sees the held-out ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from epl2rl.maths.jit import Array
from epl2rl.nets.encoders import image_encoder

WIDTH, BATCH = 64, 128


def embed(training: Array, held_out: Array, updates: int) -> tuple[Array, Array]:
    """Images [classes, examples, side, side] as unit vectors. Draws from torch's global generator.

    The encoder learns to name the class, with each of its eight turns and mirrorings as another.
    """
    images = torch.from_numpy(training)
    turns = [image.rot90(n, (2, 3)) for image in (images, images.flip(3)) for n in range(4)]
    classes, examples, side = 8 * len(images), *images.shape[1:3]
    encoder = image_encoder((side, side, 1), WIDTH)
    centres = nn.Parameter(0.1 * torch.randn(classes, WIDTH))
    encoder.append(nn.BatchNorm1d(WIDTH, affine=False))
    optimiser = torch.optim.AdamW([*encoder.parameters(), centres], weight_decay=0.05)
    pool = torch.cat(turns)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=updates + 2)
    for _ in range(updates):
        labels = torch.randint(classes, (BATCH,))
        batch = _distort(pool[labels, torch.randint(examples, (BATCH,)), None])
        cosines = functional.normalize(encoder(batch)) @ functional.normalize(centres).T
        optimiser.zero_grad()
        functional.cross_entropy(16 * cosines, labels).backward()
        optimiser.step()
        schedule.step()
    encoder.eval()

    @torch.no_grad()
    def vectors(classes: Array) -> Array:
        rows = [functional.normalize(encoder(own[:, None])) for own in torch.from_numpy(classes)]
        return torch.stack(rows).numpy()

    return vectors(training), vectors(held_out)


def _distort(batch: Tensor) -> Tensor:
    warp = torch.eye(2, 3) + 0.1 * torch.randn(len(batch), 2, 3)
    grid = functional.affine_grid(warp, list(batch.shape), align_corners=False)
    return functional.grid_sample(batch, grid, align_corners=False)
