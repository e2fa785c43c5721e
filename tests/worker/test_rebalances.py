"""Workers come, go and freeze, and the broker restarts, with no change in the output."""

import signal
import time
from pathlib import Path

import msgspec

from tests.kafka.broker import Broker
from tests.worker.harness import Worker, quick, wait_for
from tests.worker.plant_run import plant_run
from tests.worker.test_crashes import progress


def test_going_from_one_worker_to_three_and_back_changes_nothing(kafka_settings, tmp_path):
    settings = quick(kafka_settings)
    with plant_run(settings) as (workers, seen):
        first = workers.enter_context(Worker(settings, tmp_path / "a")).ready()
        progress(seen, 2000)
        others = [workers.enter_context(Worker(settings, tmp_path / name)) for name in "bc"]
        for worker in others:
            wait_for(
                lambda w=worker: '"partitions": []' not in w.ready().log().split("\n")[-2],
                "a share",
            )
        progress(seen, 3000)
        assert first.stop() == 0
        progress(seen)
        others[0].kill()


def test_a_worker_that_wakes_after_its_session_cannot_undo_its_heir(kafka_settings, tmp_path):
    settings = quick(kafka_settings, checkpoint_seconds=1)
    freeze = {"CRASH_AT": "before:write_values", "CRASH_WITH": "SIGSTOP", "CRASH_AFTER": "4"}
    with plant_run(settings) as (workers, seen):
        frozen = workers.enter_context(
            Worker(settings, tmp_path / "a", "tests.worker.crashing", freeze)
        )
        state = Path(f"/proc/{frozen.process.pid}/status")
        wait_for(lambda: "T (stopped)" in state.read_text(), "the freeze")
        heir = workers.enter_context(Worker(settings, tmp_path / "b")).ready()
        progress(seen, 4000)
        time.sleep(1.5)  # the heir has checkpointed every partition
        heir.kill()  # so that the sleeper's stale values are the last word in the changelog
        frozen.signal(signal.SIGCONT)
        time.sleep(1)
        frozen.kill()
        heir.start()
    assert seen.repeats > 0


def test_a_frozen_worker_rejoins_and_changes_nothing(kafka_settings, tmp_path):
    settings = quick(kafka_settings)
    with plant_run(settings) as (workers, seen):
        a, b = (workers.enter_context(Worker(settings, tmp_path / name)) for name in "ab")
        a.ready(), b.ready()
        progress(seen, 3000)
        rebalances = [worker.log().count('"worker ready"') for worker in (a, b)]
        a.signal(signal.SIGSTOP)
        b.ready(rebalances[1] + 1)
        progress(seen, 3000)
        a.signal(signal.SIGCONT)
        a.ready(rebalances[0] + 1)


def test_a_broker_restart_changes_nothing(kafka_settings, tmp_path):
    with Broker(tmp_path / "kafka") as broker:
        settings = quick(msgspec.structs.replace(kafka_settings, broker=broker.address))
        with plant_run(settings) as (workers, seen):
            worker = workers.enter_context(Worker(settings, tmp_path / "worker"))
            progress(seen, 5000)
            broker.restart()
            progress(seen, 1000)
            assert worker.process.poll() is None
