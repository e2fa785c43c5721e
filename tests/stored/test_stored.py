"""What any release stored opens whole in this one."""

import gzip

import msgspec
import pytest

from millwatch.agents import births
from millwatch.agents.forward import store
from millwatch.agents.worker.checkpoints import MANIFEST, STORED
from millwatch.agents.worker.parcels import PARCEL
from millwatch.pipeline.model import Model
from millwatch.pipeline.readings import Readings
from millwatch.pipeline.trace import TRACE
from millwatch.schemas.errors import Refusal
from tests.engine.rig import Rig, pump
from tests.stored.samples import HERE, ROWS


@pytest.fixture(params=["0.1.0"])
def stored(request):
    packed = (HERE / f"{request.param}.msgpack.gz").read_bytes()
    return msgspec.msgpack.decode(gzip.decompress(packed))


def test_assets_go_on_with_their_models_alerts_and_accepted_patterns(stored):
    rig, models = Rig(), list(map(Model.from_bytes, stored["models"]))
    rig.models |= {model.version: model for model in models}
    fleet = rig.engine.fleet
    fleet.shards[0] = MANIFEST.unpack(stored["manifest"]).shard
    rig.clock, rig.position = fleet.shards[0].clock, 10**6
    for value in stored["assets"]:
        saved = STORED.unpack(value).asset
        fleet.add(saved.asset.name, saved)
    was_open = {a.book.open["anomaly"].alert_id for a in fleet.assets.values() if a.book.open}

    rig.send([s for asset in ("P1", "P2", "P3") for s in pump(ROWS, ROWS + 1, asset, vib=2)])
    assert [(row.status, row.alerting, row.model) for row in rig.results()[0]] == [
        ("scored", True, models[0].version),
        ("scored", True, "cold-start"),
        ("learning", False, None),
    ]
    assert rig.statuses["P1"].shadow.model == models[1].version
    assert rig.statuses["P3"].rows == 101

    healthy = [pump(ROWS + 1, 1200, asset) for asset in ("P1", "P2")]
    rig.send([s for pair in zip(*healthy, strict=True) for s in pair] + pump(1200, 1240, amps=30))
    assert rig.states() == ["resolved"] * 2 and {a.alert_id for a in rig.steps()} == was_open


def test_the_internal_topics_records_open(stored):
    parcel, readings = PARCEL.unpack(stored["parcel"]), Readings.of(pump(0, 3))
    assert parcel.arrivals(0).readings.samples() == readings.samples()
    assert parcel.notices[1].body.verdict == "normal"
    assert TRACE.unpack(stored["trace"]).values.ravel().tolist() == readings.values.tolist()
    assert births.BIRTH.unpack(stored["birth"]).names == {7: "vib"}
    assert births.BOOKMARK.unpack(stored["bookmark"]).offsets == {0: 5}
    assert store.ENTRY.unpack(stored["entry"]).alert.asset == "P1"
    assert store.CURSOR.unpack(stored["cursor"]).offsets == {0: 5}


def test_a_later_version_is_refused_by_name(stored):
    with pytest.raises(Refusal, match="state has format version 99"):
        STORED.unpack(b"\x63" + stored["assets"][0][1:])
