"""A model that crops sees the same pixels, whichever way its image is decoded and resized."""

import numpy as np
import transformers
from PIL import ExifTags, Image
from sample_images import encoded, picture, upright
from serving import Server, refusal
from task_checkpoints import SIZES, write_model


def test_an_image_is_cropped_once(program, tmp_path):
    write_model(tmp_path, transformers.AutoModel, transformers.Dinov2Config(image_size=28, **SIZES))
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 33}, crop_size=28)
    processor.save_pretrained(tmp_path)
    photo, exif = picture(1501, 1003), Image.Exif()
    files = [encoded(picture(*size), "PNG") for size in ((28, 28), (1000, 1), (1, 5000))]
    for orientation in range(1, 9):
        exif[ExifTags.Base.Orientation] = orientation
        files.append(encoded(photo, "JPEG", exif=exif))

    def framed(file):
        """The processor's crop, in a margin that the server has only to cut off."""
        crop = processor(upright(file), do_rescale=False, do_normalize=False).pixel_values[0]
        return encoded(Image.fromarray(np.pad(crop.transpose(1, 2, 0), ((2, 3), (2, 3), (0, 0)))), "PNG")

    with Server(program, tmp_path) as server, server.client() as client:
        np.testing.assert_array_equal(client.embed(files), client.embed(map(framed, files)))
        assert "cut short" in refusal(lambda: client.embed([files[3][:-500]]))[1], "though outside the crop"
        assert server.log.count("JPEGs are decoded by libjpeg: the device is no GPU") == 1
