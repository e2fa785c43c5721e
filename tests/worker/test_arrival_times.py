"""Chunks that are decoded together keep their own times of arrival."""

from types import SimpleNamespace

from millwatch.agents.worker.ingest import _arrivals


def test_each_chunk_rises_by_itself_between_its_last_word_and_now():
    def chunk(progress, answered, *stamps):
        records = [SimpleNamespace(timestamp=stamp) for stamp in stamps]
        return SimpleNamespace(progress=progress), SimpleNamespace(
            records=records, answered=answered
        )

    group = [chunk(0, 90_000, 50, 40, 2**62), chunk(15_000, 80_000, -1, 20, 85)]
    records = [record for _, one in group for record in one.records]
    assert _arrivals(group, records).tolist() == [50_000, 50_000, 90_000, 15_000, 20_000, 80_000]
