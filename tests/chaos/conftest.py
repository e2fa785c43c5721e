"""Three brokers. Workers reach them through proxies; the plant and the checks go direct."""

import threading
from types import SimpleNamespace

import pytest

from tests.chaos.proxy import Proxy
from tests.kafka.broker import Broker, free_port

PROTOCOLS = "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT"


@pytest.fixture(scope="package")
def kafka(tmp_path_factory):
    nodes = {node: Broker(tmp_path_factory.mktemp("kafka"), node=node) for node in (1, 2, 3)}
    voters = ",".join(f"{node}@127.0.0.1:{b.controller_port}" for node, b in nodes.items())
    network, proxies = threading.Event(), []
    network.set()
    brokers = list(nodes.values())
    try:
        for broker in brokers:
            port = free_port()
            proxies.append(Proxy(port, network))
            broker.properties["listeners"] += f",PROXIED://127.0.0.1:{port}"
            broker.properties |= {
                "advertised.listeners": f"PLAINTEXT://{broker.address},PROXIED://{proxies[-1].address}",
                "listener.security.protocol.map": PROTOCOLS,
                "controller.quorum.voters": voters,
                "offsets.topic.replication.factor": 3,
                "min.insync.replicas": 2,
            }
            broker.launch()
        for broker in brokers:
            broker.wait_until_ready()
        yield SimpleNamespace(
            address=",".join(broker.address for broker in brokers),
            proxied=",".join(proxy.address for proxy in proxies),
            brokers=brokers,
            network=network,
        )
    finally:
        for broker in brokers:
            broker.kill()
        for proxy in proxies:
            proxy.close()
