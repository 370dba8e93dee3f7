import pytest
from hub_client import MODEL, NEEDED, UNNEEDED, Client
from mock_hub import MockHub


@pytest.fixture
def hub():
    with MockHub() as hub:
        hub.commit = hub.publish(MODEL, NEEDED | UNNEEDED)
        yield hub


@pytest.fixture
def client(bin_dir, tmp_path, hub):
    if not (bin_dir / "hub_fetch").exists():
        pytest.skip("hub_fetch is not built, as with FUSELINE_DOWNLOADS=OFF")
    return Client(bin_dir / "hub_fetch", tmp_path, hub.url)
