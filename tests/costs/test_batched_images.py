"""Images go through each Batch API, and each reply comes back to the item that showed the image."""

import io

import pytest
from PIL import Image

from fanfold import read_data
from tests.costs.jobs import MAP, agrees_with_the_bill, labels, on_each_api
from tests.data.documents import picture
from tests.data.test_folders import write as write_files
from tests.support import plan


def width(request):
    return {"n": sum(Image.open(io.BytesIO(each)).width for each in request.images)}


@on_each_api
@pytest.mark.filterwarnings("ignore:.*only a plan with")
async def test_each_line_of_a_batch_has_its_own_image(open_app, vendor, provider, tmp_path):
    vendor.script = width
    write_files(tmp_path / "in", {"a.png": picture((3, 1)), "b.png": picture((5, 1)), "c.txt": "C"})
    app = await open_app(provider, keys="pack: 5", entry={"economy": "batch"})
    job = plan(MAP | {"task": "How wide?", "files": ["${item.file}"]})
    status = await app.run(job, read_data(tmp_path / "in"), economy=True)
    [batch] = vendor.batches.all
    assert (labels(status), len(batch.bodies), vendor.count) == ([3, 5, 0], 3, 0)
    assert agrees_with_the_bill(status, vendor)
