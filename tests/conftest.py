import numba
import pytest
import torch

from epl2rl.studies.worker import as_order, carry_out


@pytest.fixture(autouse=True)
def contained(tmp_path, monkeypatch):
    """Each test has one thread and its own folder, and wandb has no login and reports nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / ".wandb" / name))
    monkeypatch.setattr("epl2rl.training.threads.cores", lambda: 1)
    numba.set_num_threads(1)
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def launched(monkeypatch):
    """Jobs run in this process, and are listed."""
    jobs = []

    def launch(given, count):
        for job in given:
            jobs.append(job)
            yield job, carry_out(as_order(job))

    monkeypatch.setattr("epl2rl.studies.local.launch", launch)
    return jobs
