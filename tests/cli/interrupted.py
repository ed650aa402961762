"""Run a training command, interrupt it at step 30 and resume it, in each process of a torchrun launch."""

import contextlib
import sys

import torch
import torch.distributed as dist

from implicitmotion.cli import main
from implicitmotion.training.loop import Trainer

if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    step = Trainer.step

    def interrupted(trainer, number):
        if number == 30:
            raise KeyboardInterrupt
        return step(trainer, number)

    dist.init_process_group("gloo")
    for Trainer.step, extra in ((interrupted, []), (step, ["--resume"])):
        with contextlib.suppress(SystemExit):
            main(sys.argv[1:] + extra)
        dist.barrier()
    dist.destroy_process_group()
