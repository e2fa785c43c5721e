"""`make kafka`: a broker in the foreground, with fresh storage, on KAFKA_PORT."""

import contextlib
import os
import signal
import sys
import tempfile

from tests.kafka.broker import Broker

signal.signal(signal.SIGTERM, signal.default_int_handler)
with tempfile.TemporaryDirectory(prefix="millwatch-kafka-") as directory:
    broker = Broker(directory, port=int(os.environ.get("KAFKA_PORT", 9092)), heap="1g")
    try:
        with contextlib.suppress(KeyboardInterrupt):
            broker.start()
            print(f"Kafka is ready on {broker.address}. Ctrl-C stops it and drops its data.")
            sys.stdout.flush()
            broker.process.wait()
            sys.exit(f"Kafka stopped:\n{broker.log.read_text()[-3000:]}")
    finally:
        broker.kill()
