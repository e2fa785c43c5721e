"""The chart on a real API server."""

import pytest

from tests.ops.kubernetes import CHART, ApiServer
from tests.ops.test_chart import EVERYTHING


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server


def test_install_upgrade_and_rollback_roll_the_pods_only_when_a_setting_changes(api):
    api.add_namespace("plant")

    def helm(*arguments):
        api.run("helm", "-n", "plant", *arguments)
        return api.get("plant", "statefulset/millwatch-worker")

    first = helm("install", "millwatch", CHART, "--set", "kafka.bootstrapServers=kafka:9092")[
        "spec"
    ]
    upgrade = ["upgrade", "millwatch", CHART, "--reuse-values"]
    scaled = helm(*upgrade, "--set", "worker.replicas=4")["spec"]
    assert (first["replicas"], scaled["replicas"]) == (2, 4)
    assert scaled["template"] == first["template"]
    changed = helm(*upgrade, "--set", "settings.timezone=Asia/Tokyo")["spec"]
    assert changed["template"] != first["template"]

    helm(*upgrade, "-f", EVERYTHING)
    workloads = api.get("plant", "statefulsets,deployments,cronjobs")["items"]
    specs = [w["spec"].get("jobTemplate", w)["spec"]["template"]["spec"] for w in workloads]
    containers = [spec["containers"][0] for spec in specs]
    assert [c["args"] for c in containers] == [["worker"], ["console"], ["forward"], ["refit"]]
    assert all(c["securityContext"]["readOnlyRootFilesystem"] for c in containers)
    specs[0]["volumes"].append({"name": "data", "emptyDir": {}})
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod{n}"}, "spec": spec}
        for n, spec in enumerate(specs)
    ]
    api.create(*pods, options=["-n", "plant", "--dry-run=server"])  # as a restricted namespace

    assert helm("rollback", "millwatch", "1")["spec"] == first
    assert not (api.get("plant", "deployments,cronjobs,scaledobjects") or {}).get("items")
    assert helm("uninstall", "millwatch") is None
    assert api.get("plant", "kafkatopic/millwatch-millwatch.state") is not None
