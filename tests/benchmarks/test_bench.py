"""The speed benchmark's own logic. None of this needs the peers, and nothing is timed."""

import json

import pytest

from tests.benchmarks.speed import book_trainer, matching, rates, records, windows
from tests.benchmarks.speed.cases import BOOK, PICTURES, SB3, SIZES, SMALL


def test_every_setting_of_the_chapters_reaches_the_peers():
    for case in [PICTURES, *(case for cases in SIZES.values() for case in cases.values())]:
        complete = book_trainer.with_defaults(case.but(normalize=False))
        assert matching.for_peer(complete).settings["hidden"] == complete.settings["hidden"]
    with pytest.raises(ValueError, match="n_critics=3"):
        matching.for_peer(book_trainer.with_defaults(SMALL["sac"].but(n_critics=3, normalize=False)))


def test_updates_are_counted_and_unequal_work_is_refused():
    trainer = book_trainer.Trainer(SMALL["td3"].but(hidden=(5,), warmup_steps=0, batch_size=4), 0, "cpu")
    counts = windows.count_updates(trainer, 50)
    actor, twin_critics = 3 * 5 + 5 + 5 + 1, 2 * (4 * 5 + 5 + 5 + 1)
    assert sum(size * count for size, count in counts) == 25 * actor + 50 * twin_critics
    work = {"parameters": 88, "updates": 50, "parameter_updates": 3750}
    rates.check_equal_work(SMALL["td3"], {BOOK: work, SB3: work})
    with pytest.raises(RuntimeError, match="not a fair comparison"):
        rates.check_equal_work(SMALL["td3"], {BOOK: work, SB3: work | {"parameter_updates": 4400}})


def test_a_gpu_run_is_stored_beside_the_cpu_run(tmp_path):
    devices = ["cpu", "cuda:1"]
    paths = [records.store(tmp_path, "rates", {"options": {"device": device}}, [], 1.0) for device in devices]
    assert [json.loads(path.read_text())["options"]["device"] for path in paths] == devices
