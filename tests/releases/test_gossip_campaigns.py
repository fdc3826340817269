"""A gossip campaign under way goes on exactly as under the release that began it."""

import json
import shutil

import pytest

from tests.helpers import SAMPLES
from tests.releases import gossip_campaign as campaign


@pytest.mark.parametrize("sample", ["gossip-v1", "gossip-v2"])
def test_a_campaign_makes_the_same_pulls_and_messages_to_its_end(sample, tmp_path):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / sample)
    agents = [campaign.agent(site, folder) for site in campaign.GRAPH]
    assert [each.steps for each in agents] == [campaign.PAUSE] * 3
    for each in agents:
        # Storing each of thousands of pulls is slow.
        each._store = None
    expected = json.loads((folder / "rest.json").read_text())
    assert campaign.run(agents, campaign.HORIZON) == expected
    assert [each.best for each in agents] == [2] * 3
