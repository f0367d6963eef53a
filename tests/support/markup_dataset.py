"""A workspace whose image names and captions contain HTML and JavaScript."""

from PIL import Image

from pipeline.datasets.demo import generate_demo_dataset
from pipeline.datasets.params import DemoParams
from tests.support.in_process import InProcessWorkspace

CAPTION_SUFFIX = """</script><script>document.title='run'</script>"' """
NAME_PREFIX = "=<img src=x onerror=alert(1)>'&"
TALL_IMAGE = "test-0001.png"
TALL_IMAGE_SIZE = (64, 256)


def create_markup_workspace(directory):
    """Write 37 images to `directory`/images, and initialize `directory`/workspace on them.

    `train-copy.png` is a resized copy of `test-0000.png`.
    """
    image_directory = directory / "images"
    params = DemoParams(train_images=24, val_images=6, test_images=6)
    table = generate_demo_dataset(params, image_directory)
    duplicate = Image.open(image_directory / "test-0000.png").resize((150, 150))
    duplicate.save(image_directory / "train-copy.png")
    table.loc[len(table)] = ["train-copy.png", "train-copy.png", "train", "A copy."]
    tall_image = Image.open(image_directory / TALL_IMAGE).resize(TALL_IMAGE_SIZE)
    tall_image.save(image_directory / TALL_IMAGE)

    for path in list(image_directory.iterdir()):
        path.rename(path.with_name(NAME_PREFIX + path.name))
    table["file"] = NAME_PREFIX + table["file"]
    table["caption"] = "<script> " + table["caption"]
    table.loc[table["split"] == "test", "caption"] += CAPTION_SUFFIX
    captions_path = directory / "captions.csv"
    table[["file", "split", "caption"]].to_csv(captions_path)

    workspace = InProcessWorkspace(directory / "workspace")
    workspace.init("--preset", "tiny", "--images", image_directory, "--captions", captions_path)
    workspace.set_param("predict.method", "sample")
    workspace.set_param("predict.top_k", 2)
    return workspace
