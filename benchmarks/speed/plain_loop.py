"""The ceiling: decode each message and produce one, with no model. BROKER SOURCE SINK."""

import signal
import sys

import msgspec
from confluent_kafka import Consumer, Producer


class Reading(msgspec.Struct, gc=False):
    asset: str
    timestamp: str
    values: dict[str, float]


class Score(msgspec.Struct, gc=False):
    asset: str
    timestamp: str
    score: float


def main(broker: str, source: str, sink: str) -> None:
    stop = []
    signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
    reading = {"group.id": sink, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": broker, **reading})
    producer = Producer({"bootstrap.servers": broker, "delivery.report.only.error": True})
    decode, encode = msgspec.json.Decoder(Reading).decode, msgspec.json.Encoder().encode
    consumer.subscribe([source])
    while not stop:
        for message in consumer.consume(2000, 0.1):
            row = decode(message.value() or b"")
            producer.produce(sink, encode(Score(row.asset, row.timestamp, 0.0)), row.asset)
        while len(producer) > 90_000:
            producer.poll(0.01)
    producer.flush()
    consumer.close()


main(*sys.argv[1:])
