from PIL import Image

from pipeline.extractors.common.batching import extract_features


class PixelValueExtractor:
    batch_size = 8

    def __init__(self):
        self.batches = []

    def preprocess(self, image):
        return image

    def extract(self, images):
        self.batches.append([image.size for image in images])
        return [image.getpixel((0, 0)) for image in images]

    def postprocess(self, value):
        return value


def test_extract_features_keeps_the_order_across_chunks_and_image_sizes():
    extractor = PixelValueExtractor()
    actual = extract_features(
        extractor, range(150), lambda index: Image.new("L", (1 + index % 3, 1), index)
    )
    assert list(actual) == list(range(150))
    assert {len(set(sizes)) for sizes in extractor.batches} == {1}
    assert max(map(len, extractor.batches)) == 8
