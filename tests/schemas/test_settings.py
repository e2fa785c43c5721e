"""Settings come from a file, then variables, then flags."""

import pytest

from millwatch.schemas.errors import Refusal
from millwatch.schemas.settings import load_settings


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_text('broker = "file:1"\ntimezone = "Asia/Tokyo"\n[worker]\nport = 1\n')
    monkeypatch.setenv("MILLWATCH_BROKER", "variable:2")
    monkeypatch.setenv("MILLWATCH_WORKER__PORT", "2")
    monkeypatch.setenv("MILLWATCH_DETECTION__DETECTORS", "residual, usad")
    settings = load_settings(config, worker__port=3, broker=None)
    assert (settings.timezone, settings.broker, settings.worker.port) == (
        "Asia/Tokyo",
        "variable:2",
        3,
    )
    assert settings.detection.detectors == ["residual", "usad"]


def test_the_variables_that_kubernetes_makes_for_a_service_are_no_settings(monkeypatch):
    monkeypatch.setenv("MILLWATCH_SERVICE_HOST", "example")
    monkeypatch.setenv("MILLWATCH_CONSOLE_PORT", "tcp://example:80")
    assert load_settings().console.port == 8600


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[worker]\nprot = 1", "unknown field `prot`"),
        ("[worker]\nport = 70000", "worker.port"),
        ('timezone = "Mars/Olympus"', "unknown timezone"),
        ("broker = ", "cannot read the settings"),
        ("worker = 3", "worker"),
    ],
)
def test_a_bad_setting_is_refused_with_its_name(tmp_path, text, cause):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(Refusal, match=cause):
        load_settings(tmp_path / "settings.toml", worker__data_dir="data")
