import pytest


@pytest.fixture
def no_pictures(monkeypatch):
    """They take longer than an audit."""
    for name in ("plot_balances", "plot_record"):
        monkeypatch.setattr(f"safehold_offline.audit.page.{name}", lambda _: b"")
