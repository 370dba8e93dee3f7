"""Classify, on a small random ViT, whose logits show any change in the pixels."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from sample_images import encoded, half_a_jpeg, odd_images, picture, pixel_values, upright
from serving import refusal

GOOD = encoded(picture(300, 260), "JPEG")


def test_odd_images_match_pillow(client, tiny_vit):
    images = odd_images()
    with torch.inference_mode():
        expected = tiny_vit[1](torch.from_numpy(pixel_values(images.values()))).logits.numpy()
    errors = dict(zip(images, np.abs(client.logits(images.values()) - expected).max(1)))
    assert {name: error for name, error in errors.items() if not error <= 1e-3} == {}
    # The comparison would notice a photo left on its side.
    turns = expected[[list(images).index(f"orientation <{n}") for n in range(1, 9)]]
    assert np.abs(turns[1:] - turns[0]).max(1).min() > 0.01


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGB")])
def test_a_photo_that_is_resized_while_it_is_decoded_has_pillows_bytes(client, kind, mode):
    photo, exif, files = picture(1501, 1003).convert(mode), Image.Exif(), []
    for orientation in range(1, 9):
        exif[ExifTags.Base.Orientation] = orientation
        files.append(encoded(photo, kind, exif=exif, compress_level=0))
    resized = [encoded(upright(file).resize((224, 224), Image.Resampling.BILINEAR), "PNG") for file in files]
    np.testing.assert_array_equal(client.logits(files), client.logits(resized))
    assert "cut short" in refusal(lambda: client.logits([files[5][:-2000]]))[1]


@pytest.mark.parametrize(
    "bad", [half_a_jpeg(), b"", b"<html>Not found</html>", "a text"], ids=["half", "empty", "HTML", "text"]
)
def test_a_broken_image_fails_alone(client, bad):
    expected = client.call("Classify", [GOOD]).classifications[0].scores[0]
    before, broken, after = (client.start("Classify", files) for files in ([GOOD], [GOOD, bad, GOOD], [GOOD]))
    code, message = refusal(broken.result)
    assert code == "INVALID_ARGUMENT" and "input 1" in message
    for call in (before, after):
        assert call.result().classifications[0].scores[0].score == pytest.approx(expected.score, abs=1e-5)


def test_scores_are_the_sorted_softmax(client):
    expected = torch.from_numpy(client.logits([GOOD])[0]).softmax(0).sort(descending=True)
    for top_k, count in ((0, 50), (3, 3), (2**32 - 1, 50)):
        result = client.call("Classify", [GOOD], top_k=top_k).classifications[0]
        assert [score.index for score in result.scores] == expected.indices[:count].tolist()
        np.testing.assert_allclose(
            [score.score for score in result.scores], expected.values[:count], atol=1e-6
        )
        assert all(score.label == f"LABEL_{score.index}" for score in result.scores)
        assert result.token_count == 197


def test_a_call_may_be_larger_than_grpcs_usual_limit(client):
    file = encoded(picture(1600, 1200), "PNG", compress_level=0)
    assert len(file) > 4 << 20
    assert client.logits([file] * 3).shape == (3, 50)
